"""The job list as `gpuroom jobs` shows it. These fields are the keys of `jobs --json`."""

import time
from collections import defaultdict
from datetime import datetime

from msgspec import Struct

from gpuroom.jobs.queues import describe_suspension, served_submissions
from gpuroom.jobs.records import ACTIVE_STATES, ListedJob, job_id
from gpuroom.jobs.store import JobStore
from gpuroom.jobs.sweeps import SAME_SWEEP_S, learn_from_sweep
from gpuroom.jobs.tables import JobTables
from gpuroom.jobs.unwatched import settle_unwatched
from gpuroom_core.command_lines import shorten_to_differences
from gpuroom_core.text import counted, printable
from gpuroom_core.wire.api import to_datetime

QUEUE_IS_STOPPED = "its queue is stopped"


class JobView(Struct):
    id: str
    state: str
    command: str
    exit_status: int | None
    short_command: str  # the script and the arguments that differ within its sweep, without secrets
    source: str  # "run" or "queue"
    gpus: list[str]
    attempts: int
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    duration_seconds: float | None
    peak_bytes: int | None
    cause: str | None
    outcome: str
    log: str | None
    rerun_as: str | None


class JobListing(Struct):
    jobs: list[JobView]
    notes: list[str]


def list_jobs(store: JobStore, now: float) -> JobListing:
    with store.transaction() as tables:
        settle_unwatched(store, tables, now)
        jobs, notes = tables.all(), [*tables.problems(), *describe_suspension(store)]
        _explain_waits(store, tables, jobs, now)
    if stopped := sum(job.outcome == QUEUE_IS_STOPPED for job in jobs):
        notes.append(f"A stopped queue has {counted(stopped, 'waiting job')}. `gpuroom queue --resume` starts them.")
    short_commands = _short_commands(jobs)
    return JobListing([_view(store, job, short_commands[job.number], now) for job in jobs], notes)


def current_job(store: JobStore, name: str) -> ListedJob:
    with store.transaction() as tables:
        settle_unwatched(store, tables, time.time())
        job = tables.job_named(name)
        _explain_waits(store, tables, [job], time.time())
    return job


def _explain_waits(store: JobStore, tables: JobTables, jobs: list[ListedJob], now: float) -> None:
    """Set the `outcome` of each job that waits for something other than room."""
    served, reasons = served_submissions(store, tables), dict[tuple[int, str], str | None]()
    for job in jobs:
        if job.state != "waiting" or job.submission is None:
            continue
        if job.submission not in served:
            job.outcome, job.summary = QUEUE_IS_STOPPED, "`gpuroom queue --resume` starts it."
        elif not job.attempts:
            if (key := (job.submission, job.family)) not in reasons:
                submission = tables.submission(job.submission)
                is_auto = submission and submission.flags.mem == "auto"
                measuring = learn_from_sweep(tables, job, now).measuring if is_auto else None
                reasons[key] = measuring and f"learns its size from {measuring}"
            job.outcome = reasons[key] or job.outcome


def _short_commands(jobs: list[ListedJob]) -> dict[int, str]:
    """A family can span months, so commands are compared only with those that were submitted at about the same time."""
    sweeps, latest = defaultdict[tuple[str, float], list[ListedJob]](list), dict[str, tuple[float, float]]()
    for job in jobs:
        began_at, active_at = latest.get(job.family, (0.0, float("-inf")))
        began_at = began_at if job.submitted_at - active_at < SAME_SWEEP_S else job.submitted_at
        latest[job.family] = began_at, max(active_at, job.ended_at or float("inf"))
        sweeps[job.family, began_at].append(job)
    return {
        job.number: short
        for sweep in sweeps.values()
        for job, short in zip(sweep, shorten_to_differences([job.shown_command for job in sweep]), strict=True)
    }


def _view(store: JobStore, job: ListedJob, short_command: str, now: float) -> JobView:
    has_log, is_waiting = job.submission is not None and job.attempts > 0, job.state == "waiting"
    run_time_s = job.run_time_s(now)
    return JobView(
        id=job.id,
        state=job.state,
        command=job.command,
        exit_status=job.exit_status,
        short_command=short_command,
        source="run" if job.submission is None else "queue",
        gpus=[] if is_waiting else list(job.gpus.values()),
        attempts=job.attempts,
        submitted_at=to_datetime(job.submitted_at),
        started_at=None if is_waiting or job.started_at is None else to_datetime(job.started_at),
        ended_at=None if job.ended_at is None else to_datetime(job.ended_at),
        duration_seconds=None if run_time_s is None else round(run_time_s, 3),
        peak_bytes=job.peak_bytes,
        cause=None if job.state in ACTIVE_STATES else job.cause,
        outcome=job.outcome,
        log=printable(str(store.log_path(job.number))) if has_log else None,
        rerun_as=job_id(job.rerun_as) if job.rerun_as else None,
    )
