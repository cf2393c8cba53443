"""The bodies of `GET job` and `GET usage/report`. The conventions are those of `api.py`."""

from datetime import datetime

from msgspec import Struct

from gpuroom_core.wire.api import ProcessView, UsageBy, UsageLine


class JobGpuView(Struct):
    node: str
    label: str
    uuid: str | None
    name: str | None
    total_bytes: int | None
    is_mig_instance: bool
    given: bool  # a scheduler or gpuroom is known to have given it to the job
    shared: bool  # with another job, so its utilisation is not this job's alone
    watched: bool  # for nearly all of the job's time
    opened: bool | None
    worked: bool | None
    peak_bytes: int | None
    utilization_ratio: float | None  # the mean
    idle_seconds: float | None
    utilization: list[float | None] = []  # the means in equal steps from the job's start to its end


class JobSummary(Struct, kw_only=True):
    id: str
    kind: str  # "slurm_job", "slurm_array", "pod", or "job" for one of `gpuroom jobs`
    title: str
    # "waiting", "running", "finished", "failed", "cancelled", "interrupted", "time_limit", "requeued", "ended" if
    # nothing says how, or "unknown" if its node has stopped reporting.
    state: str
    outcome: str = ""  # how it has ended, in a few words
    exit_status: int | None = None
    cause: str | None = None  # as in `why`
    started_at: datetime | None = None
    ended_at: datetime | None = None
    duration_seconds: float | None = None
    gpu_count: int = 0
    unused_gpu_count: int = 0
    peak_bytes: int | None = None  # the highest on one GPU
    utilization_ratio: float | None = None


class JobReport(JobSummary, kw_only=True):
    name: str | None = None
    user: str | None = None
    account: str | None = None
    namespace: str | None = None
    seen_at: datetime | None = None  # the time of the figures
    why: str | None = None  # the post-mortem's summary, if it ran out of GPU memory
    why_process_id: str | None = None
    utilization: list[float | None] = []  # the mean over its GPUs
    gpus: list[JobGpuView] = []
    processes: list[ProcessView] = []
    tasks: list[JobSummary] = []  # of an array, or the components of a heterogeneous job
    advice: list[str] = []  # what to ask for next time
    notes: list[str] = []  # what the figures cannot show
    is_partial: bool = False  # gpuroom has not watched all of its GPUs for nearly all of its time
    exporter: str | None = None  # if the figures come from one
    simulated: bool = False


class OomCount(Struct):
    cause: str  # as in `why`
    outcome: str  # the cause in a few words; it begins with "perhaps" or "probably" if the error was not seen
    jobs: int


class UsageGroup(Struct):
    usage: UsageLine
    ooms: list[OomCount] = []
    idle_jobs: list[UsageLine] = []  # the largest waste is first
    oversized_jobs: list[UsageLine] = []  # about half of their card would have been enough


class UsageReport(Struct):
    by: UsageBy
    since: datetime
    until: datetime
    simulated: bool
    groups: list[UsageGroup]
    counted_since: datetime | None = None  # set if the server began to count jobs and OOMs after `since`
