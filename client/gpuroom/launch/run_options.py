"""What `run` was asked to do: the part that all attempts share, and the request of each one."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from gpuroom.config.schema import ConfigFile
from gpuroom.launch.selection import SelectionOptions
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.units import Size, parse_size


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


class Request(Struct):
    """What one attempt asks for."""

    options: SelectionOptions
    size: Size | None  # what the job may use on each GPU; None if it has no `--mem`

    @classmethod
    def of(cls, options: SelectionOptions) -> "Request":
        return cls(options, None if options.request.mem is None else parse_size(str(options.request.mem)))
