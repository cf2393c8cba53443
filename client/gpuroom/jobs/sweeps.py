"""What the other jobs of a sweep show about a job's size, for `--mem auto`."""

from msgspec import Struct

from gpuroom.jobs.records import ListedJob
from gpuroom.jobs.tables import JobTables
from gpuroom_core.placement.sizing import shows_need
from gpuroom_core.postmortem.outcome import is_gpu_oom
from gpuroom_core.units import HOUR_S

# Yesterday's sweep with the same script may have trained a much smaller model.
SAME_SWEEP_S = HOUR_S
_JOBS_CONSIDERED = 200


class SweepSize(Struct):
    peak_bytes: int | None = None
    measuring: str | None = None  # the id of a job that runs alone, and will soon show the peak


def learn_from_sweep(tables: JobTables, job: ListedJob, now: float) -> SweepSize:
    return size_of_sweep(tables.started_in_family(job.family, job.submitted_at - SAME_SWEEP_S, _JOBS_CONSIDERED), now)


def size_of_sweep(jobs: list[ListedJob], now: float) -> SweepSize:
    shown = [job for job in jobs if _shows_need(job, now)]
    if not shown:
        return SweepSize(None, next((job.id for job in jobs if job.state == "running" and job.has_whole_gpus), None))
    # A job that leaks fills any size, so a running job counts only until one has ended well.
    good = [job for job in shown if job.peak_bytes and not is_gpu_oom(job.cause)]
    ended = [job for job in good if job.state != "running"]
    return SweepSize(max((job.peak_bytes or 0 for job in ended or good), default=None))


def _shows_need(job: ListedJob, now: float) -> bool:
    run_time_s = job.run_time_s(now)
    return run_time_s is not None and shows_need(0 if job.state == "finished" else None, run_time_s)
