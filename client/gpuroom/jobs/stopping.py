"""Stop jobs at their owner's request."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterable

from gpuroom.jobs.processes import end_processes
from gpuroom.jobs.records import ACTIVE_STATES, ListedJob
from gpuroom.jobs.store import JobStore
from gpuroom.jobs.tables import JobTables
from gpuroom.jobs.unwatched import settle_unwatched
from gpuroom_core.wire.values import JobState

GRACE_S = 10.0
# A launcher takes some seconds to judge an end, and to tell a slow server.
_RECORD_WAIT_S = 8.0


def mark_stopped(tables: JobTables, jobs: Iterable[ListedJob], state: JobState) -> list[ListedJob]:
    """A job that waits in a queue ends at once. Returns the others, for `end_jobs`."""
    with_process = []
    for job in jobs:
        if job.state == "waiting" and job.submission is not None:
            job.state, job.ended_at, job.outcome, job.summary = state, time.time(), "", ""
        else:
            job.stop_as = state
            with_process.append(job)
        tables.save(job)
    return with_process


def end_jobs(
    store: JobStore, jobs: list[ListedJob], grace_s: float = GRACE_S, is_urgent: Callable[[], bool] = lambda: False
) -> list[ListedJob]:
    """Returns those that have not ended."""
    for job in jobs:
        if job.state == "waiting" and job.launcher and job.launcher.is_running():
            with contextlib.suppress(OSError):
                os.kill(job.launcher.pid, signal.SIGTERM)
                os.kill(job.launcher.pid, signal.SIGCONT)
    end_processes([job.process for job in jobs if job.process], grace_s, is_urgent)
    deadline = time.monotonic() + _RECORD_WAIT_S
    while jobs and time.monotonic() < deadline:
        with store.transaction() as tables:
            settle_unwatched(store, tables, time.time())
            jobs = [job for job in (tables.job(each.number) for each in jobs) if job.state in ACTIVE_STATES]
        time.sleep(0.1 if jobs else 0)
    return jobs
