"""Bring the list up to date for the jobs whose `run` or queue has gone, as after `kill -9` or a reboot."""

import contextlib
import os
import shutil

from gpuroom.jobs.processes import processes_of
from gpuroom.jobs.records import ListedJob
from gpuroom.jobs.store import JobStore, is_locked
from gpuroom.jobs.tables import JobTables
from gpuroom.launch.error_file import ErrorFile
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.causes import Cause
from gpuroom_core.postmortem.diagnosis import diagnose
from gpuroom_core.postmortem.outcome import describe_briefly, state_after
from gpuroom_core.postmortem.summary import summary_sentences
from gpuroom_core.wire.failure import Failure


def settle_unwatched(store: JobStore, tables: JobTables, now: float) -> None:
    """A job that outlives its launcher stays `running` until it ends."""
    for job in tables.with_own_process():
        path = store.status_path(job.number)
        if is_locked(path) or (job.process and job.process.is_running()):
            continue
        if (text := path.read_bytes().strip()).isdigit():
            case = Case.of(None, int(text), failure_in_log(store, job), log_was_read=True)
            note_end(job, int(text), path.stat().st_mtime, case, diagnose(case)[0])
        elif processes_of(job.process):
            continue
        else:
            _note_lost_end(job, now)
        tables.save(job)
        path.unlink()
        if job.probe_folder:
            shutil.rmtree(os.fsdecode(job.probe_folder), ignore_errors=True)


def note_end(job: ListedJob, status: int, ended_at: float, case: Case | None, cause: Cause | None) -> None:
    job.state, job.exit_status, job.ended_at = job.stop_as or state_after(cause, status), status, ended_at
    job.cause, job.outcome = cause, describe_briefly(cause, case.failure if case else None, status)
    job.summary = " ".join(summary_sentences(case, cause)) if case and cause else ""
    if job.stop_as:
        job.outcome = "" if job.stop_as == "cancelled" else "its queue was stopped"


def failure_in_log(store: JobStore, job: ListedJob) -> Failure | None:
    with contextlib.suppress(OSError):
        return ErrorFile(str(store.log_path(job.number)), job.log_start_bytes).read_failure()
    return None


def _note_lost_end(job: ListedJob, now: float) -> None:
    launcher, had_started = "`run`" if job.submission is None else "queue", job.state == "running"
    job.state, job.ended_at = job.stop_as or "interrupted", now
    if job.state != "cancelled":
        job.outcome = "its end was not seen" if had_started else "it never started"
        job.summary = f"Its {launcher} was killed, or the machine was restarted, so {job.outcome}."
