"""What stays the same in all attempts to run one command."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from gpuroom.config.schema import ConfigFile
from gpuroom_core.alerts.thresholds import AlertPolicy


class RunOptions(Struct):
    on_near_oom: int | None
    probe: bool
    snapshot: bool
    limit: bool
    retries: int | None  # None without `--retry`


class Launch(Struct):
    command: Sequence[str]
    key: str  # of the command in the run records
    config: ConfigFile
    policy: AlertPolicy
    options: RunOptions
    environment: Mapping[str, str]  # the caller's
