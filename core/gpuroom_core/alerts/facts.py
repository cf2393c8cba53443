"""What each rule has measured. These are stored with an alert, and `sentences.py` words them when they are shown."""

from msgspec import structs

from gpuroom_core.wire.report import Growth, Identity, Process, Record


class Holding(Record):
    """A process, and its memory on one GPU."""

    process_id: str
    identity: Identity
    used_bytes: int | None


def holding_of(process: Process) -> Holding:
    """Without the command line, because an alert never shows it and is kept for weeks."""
    identity = structs.replace(process.identity, command=None, ancestors=(), error_file=None)
    return Holding(process.id, identity, process.used_bytes)


class ClaimedJob(Record):
    """A job with a claim, on one GPU."""

    claimed_bytes: int
    used_bytes: int
    user: str | None
    process: Holding | None  # None if it has none on the GPU yet


class NearOom(Record, tag=True):
    peak_bytes: int
    usable_bytes: int
    holders: tuple[Holding, ...]  # the largest few
    unlisted_bytes: int | None  # None unless it is worth a mention
    outgrowing: ClaimedJob | None
    climb_bytes_per_s: float | None
    is_rising: bool
    is_shared: bool


class WasNearOom(Record, tag=True):
    """The GPU has room again because a job has left. The next job of a sweep may fill it in a moment."""

    peak_bytes: int
    usable_bytes: int
    used_bytes: int
    holders: tuple[Holding, ...]  # those that are left


class Leak(Record, tag=True):
    holder: Holding | None
    unlisted_bytes: int | None  # what grows, if there is no holder
    lists_processes: bool
    growth: Growth


class IdleHolder(Record, tag=True):
    holder: Holding
    idle_s: float


class StrayContext(Record, tag=True):
    holder: Holding
    job_gpu_labels: tuple[str, ...]


class IdleAllocation(Record, tag=True):
    given_count: int
    idle_labels: tuple[str, ...]
    idle_s: float
    was_opened: bool


class BrokenClaim(Record, tag=True):
    """A job that holds more than its claim, or is on a GPU that it was not given."""

    job: ClaimedJob
    process_count: int
    harmed: tuple[ClaimedJob, ...]
    given_labels: tuple[str, ...] = ()  # only if it is on another GPU
    has_no_size: bool = False
    is_guess: bool = False


class Overbooked(Record, tag=True):
    usable_bytes: int
    jobs: tuple[ClaimedJob, ...]


class HardwareFault(Record, tag=True):
    """Of one GPU, or of the node's driver or exporter if the alert has no GPU."""

    fault: str  # as the agent has worded it
    is_exported: bool = False
    vendor: str | None = None


Facts = (
    NearOom | WasNearOom | Leak | IdleHolder | StrayContext | IdleAllocation | BrokenClaim | Overbooked | HardwareFault
)
