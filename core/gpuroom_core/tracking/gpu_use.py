"""Measure what one job does with one GPU: whether it holds memory there, and whether it works."""

from typing import Literal, NamedTuple

from msgspec import Struct

from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire.report import NO_JOB_BYTES, PEAK_WINDOW_S, Gpu, JobGpu, Process

# A shorter pause is a part of the work, such as loading the next batch or saving a checkpoint.
PAUSE_S = MINUTE_S
# A longer time between two readings is an outage, in which the use of a GPU is unknown.
MAX_STEP_S = 2 * MINUTE_S
# The processes of the job before can stay on a GPU for this long.
_HAND_OVER_S = 15
# Without process lists, a smaller use can be the driver's own reserve, which old drivers count as used.
_RESERVE_RATIO = 0.015


class GpuUse(NamedTuple):
    """At one reading."""

    holds: bool
    used_bytes: int | None
    peak_bytes: int | None
    works: bool | None
    utilization_ratio: float | None
    shared: bool


def measure_use(gpu: Gpu, own: list[Process], job_age_s: float, jobs_given: int = 1) -> GpuUse:
    """`own` are the job's processes on the GPU. `jobs_given` is the number of jobs that a scheduler has put on it."""
    ratio = gpu.vitals.utilization_ratio if gpu.vitals else None
    has_others = len(own) < sum(process.is_job for process in gpu.processes or ())
    shared = has_others or jobs_given > 1
    reserve_bytes = 0 if gpu.processes is not None else _RESERVE_RATIO * (gpu.device.total_bytes or 0)
    has_unlisted_job = bool(ratio) or (gpu.unlisted_bytes or 0) > max(NO_JOB_BYTES, reserve_bytes)
    if not own and (has_others or not has_unlisted_job):
        return GpuUse(False, 0, 0, False, 0.0, shared)
    works = None if ratio is None or (ratio and has_others) else bool(ratio)
    known = [process.idle_s == 0 and not process.never_worked for process in own if process.idle_s is not None]
    if any(known) or (has_others and len(known) == len(own)):
        works = any(known)
    ratio = 0.0 if works is False else ratio
    if sizes := [process.used_bytes for process in own if process.used_bytes is not None]:
        # Each process may have had its peak at another time, so their sum is an upper bound.
        peak_bytes = sum(process.peak_bytes or 0 for process in own)
        return GpuUse(True, sum(sizes), min(peak_bytes, gpu.device.total_bytes or peak_bytes), works, ratio, shared)
    if shared:
        return GpuUse(True, None, None, works, ratio, shared)
    # The GPU's own figures are the job's. But in the job's first minute, the recent peak can be an earlier job's.
    gpu_peak_bytes = gpu.peak_bytes if job_age_s > PEAK_WINDOW_S else gpu.used_bytes
    return GpuUse(True, gpu.used_bytes, gpu_peak_bytes, works, ratio, shared)


class GpuUseMeter(Struct):
    totals: JobGpu
    idle_s: float | None = None  # how long the job has been seen to do no work, since it last did
    has_worked: bool = False
    shared_s: float = 0.0

    def count(self, use: GpuUse, step_s: float) -> Literal["used", "idle"] | None:
        """Add the `step_s` that end with this reading. Returns as what they count, if that is known."""
        totals = self.totals
        totals.seen_s += step_s
        self.shared_s += step_s * use.shared
        totals.shared = self.shared_s > _HAND_OVER_S
        self.note_peak(use.peak_bytes, holds=use.holds)
        if use.utilization_ratio is not None:
            totals.measured_s += step_s
            totals.busy_s += step_s * use.utilization_ratio
        if use.works is None:
            self.idle_s = None
            return None
        self.idle_s = 0.0 if use.works else (self.idle_s or 0.0) + step_s
        self.has_worked |= use.works
        if use.holds and self.has_worked and self.idle_s < PAUSE_S:
            totals.used_s += step_s
            return "used"
        totals.idle_s += step_s
        return "idle"

    def note_peak(self, peak_bytes: int | None, *, holds: bool = True) -> None:
        """A GPU that the job has not opened has no peak, so that 0 never stands for a size that is unknown."""
        self.totals.opened |= holds
        if holds and peak_bytes is not None:
            self.totals.peak_bytes = max(self.totals.peak_bytes or 0, peak_bytes)
