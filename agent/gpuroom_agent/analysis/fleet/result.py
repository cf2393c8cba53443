"""The report on a fleet. These fields are the keys of `gpuroom analyze --prometheus URL --json`."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

FindingKind = Literal["leak", "near_miss", "idle_holder", "oversized"]


class FleetFinding(Struct, kw_only=True):
    """One job on one GPU. The job's fields are null if the series had no job label."""

    kind: FindingKind
    node: str
    gpu: str  # "2", or "2:7" for the MIG instance with the id 7
    uuid: str | None
    name: str | None
    slurm_job: str | None = None
    account: str | None = None
    user: str | None = None
    namespace: str | None = None
    pod: str | None = None
    other_jobs: int = 0  # that had the GPU at the same time; the figures are those of all together
    start: datetime
    end: datetime
    peak_bytes: int
    usable_bytes: int
    gpu_hours: float | None = None  # idle, or at work on an oversized card
    growth_bytes_per_second: float | None = None  # of a leak
    oom_in_seconds: float | None = None  # the shortest forecast during a leak
    peak_at: datetime | None = None  # of a near miss
    times: int | None = None  # how often a near miss happened
    card_gib: int | None = None  # a smaller card that would have been enough
    mig_profile: str | None = None  # a slice of the same model that would have been enough


class Findings(Struct):
    count: int = 0
    worst: list[FleetFinding] = []  # the worst is first; it is cut off if there are very many


class OwnerHours(Struct):
    """The GPU-hours of one namespace, Slurm account or user."""

    owner: str | None  # null for the jobs whose labels name none
    held: float = 0.0
    idle: float = 0.0
    oversized: float = 0.0


class FleetReport(Struct):
    since: datetime  # the first and last step with a reading
    until: datetime
    step_seconds: int
    simulated: bool
    nodes: int
    gpus: int
    seen_gpu_hours: float
    gap_gpu_hours: float  # without a reading, between the first and last of each GPU
    leaks: Findings
    near_misses: Findings
    idle_holders: Findings
    oversized: Findings
    owners: list[OwnerHours]
    notes: list[str]
