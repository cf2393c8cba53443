"""Bring the list up to date for the jobs whose `run` or queue has gone, as after `kill -9` or a reboot."""

import os
import shutil

from gpuroom.jobs.ends import add_last_line, failure_in_log, note_end, wait_again
from gpuroom.jobs.processes import processes_of
from gpuroom.jobs.records import ListedJob
from gpuroom.jobs.store import JobStore, is_locked
from gpuroom.jobs.tables import JobTables
from gpuroom.launch.retrying import next_attempt_of
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.diagnosis import diagnose
from gpuroom_core.postmortem.retry import Retry, decide_retry
from gpuroom_core.wire.run_facts import RunFacts


def settle_unwatched(store: JobStore, tables: JobTables, now: float) -> None:
    """A job that outlives its launcher stays `running` until it ends."""
    for job in tables.with_own_process():
        path = store.status_path(job.number)
        if is_locked(path) or (job.process and job.process.is_running()):
            continue
        if (text := path.read_bytes().strip()).isdigit():
            _judge_from_log(store, job, int(text), path.stat().st_mtime)
        elif processes_of(job.process):
            continue
        else:
            _note_lost_end(job, now)
        tables.save(job)
        tables.unneeded_paths += [] if job.state == "waiting" else [path]
        if job.probe_folder:
            shutil.rmtree(os.fsdecode(job.probe_folder), ignore_errors=True)


def _judge_from_log(store: JobStore, job: ListedJob, status: int, ended_at: float) -> None:
    failure, room = failure_in_log(store, job), job.retry_room
    met_limit = job.has_limit and failure is not None and failure.met_own_limit
    facts = RunFacts(limit_bytes=room.asked_bytes, met_limit=True) if met_limit and room else None
    case = Case.of(None, status, failure, facts=facts, log_was_read=True)
    cause, confidence = diagnose(case)
    note_end(job, status, ended_at, case, cause)
    add_last_line(store, job)
    if room and isinstance(decision := decide_retry(case, cause, confidence, job.peak_bytes, room), Retry):
        wait_again(job, next_attempt_of(decision, job.size, is_exclusive=job.has_whole_gpus))


def _note_lost_end(job: ListedJob, now: float) -> None:
    launcher, had_started = "`run`" if job.submission is None else "queue", job.state == "running"
    job.state, job.ended_at = job.stop_as or "interrupted", now
    if job.state != "cancelled":
        job.outcome = "its end was not seen" if had_started else "it never started"
        job.summary = f"Its {launcher} was killed, or the machine was restarted, so {job.outcome}."
