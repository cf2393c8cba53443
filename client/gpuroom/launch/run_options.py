"""What `run` or `queue` was asked to do: the flags, the part that a job's attempts share, and each one's request."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, structs

from gpuroom.config.schema import ConfigFile
from gpuroom.launch.selection import SelectionOptions
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.errors import GpuroomError
from gpuroom_core.units import Size, parse_size


class RunOptions(Struct):
    on_near_oom: int | None
    probe: bool
    snapshot: bool
    limit: bool
    retries: int | None  # None without `--retry`


class RunFlags(Struct, omit_defaults=True):
    """The flags as they were given. A queue stores them, so fields may only be added."""

    mem: str | None = None
    count: int = 1
    model: str | None = None
    node: str | None = None
    pack: bool = False
    exclusive: bool = False
    as_uuids: bool = False
    wait: float | None = None
    no_claim: bool = False
    limit: bool | None = None
    retries: int | None = None
    on_near_oom: int | None = None
    no_probe: bool = False
    snapshot: bool = False
    notify: tuple[str, ...] = ()
    no_notify: bool = False
    max_gpus: int | None = None

    def selection_options(self, environment: Mapping[str, str]) -> SelectionOptions:
        names = ("mem", "count", "model", "node", "pack", "exclusive", "as_uuids", "wait", "no_claim")
        options = SelectionOptions.of(**{name: getattr(self, name) for name in names})
        options.tie_to_this_process(lasts_with_job=True)
        return structs.replace(options, inherited=environment.get("CUDA_VISIBLE_DEVICES"))

    def run_options(self, config: ConfigFile) -> RunOptions:
        if self.snapshot and self.no_probe:
            raise GpuroomError("The probe writes the snapshot, so --snapshot cannot be used with --no-probe.")
        probe = self.snapshot or (config.run.probe and not self.no_probe)
        limit = config.run.limit if self.limit is None else self.limit
        return RunOptions(self.on_near_oom, probe, self.snapshot, limit, self.retries)

    def notify_urls(self, config: ConfigFile) -> tuple[str, ...]:
        configured = (config.run.notify,) if isinstance(config.run.notify, str) else config.run.notify
        return () if self.no_notify else tuple(dict.fromkeys(filter(None, self.notify or configured)))


class Launch(Struct):
    command: Sequence[str]
    key: str  # of the command in the run records
    config: ConfigFile
    policy: AlertPolicy
    options: RunOptions
    environment: Mapping[str, str]  # the caller's
    folder: str
    queued_as: str | None = None  # its id, if it is a queue's job


class Request(Struct):
    """What one attempt asks for."""

    options: SelectionOptions
    size: Size | None  # what the job may use on each GPU; None if it has no `--mem`

    @classmethod
    def of(cls, options: SelectionOptions) -> "Request":
        return cls(options, None if options.request.mem is None else parse_size(str(options.request.mem)))
