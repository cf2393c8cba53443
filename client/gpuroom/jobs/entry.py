"""Keep one job's entry in the list up to date, as its launcher. The methods raise StoreError."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

from gpuroom.jobs.ends import add_last_line, note_end, wait_again
from gpuroom.jobs.records import ACTIVE_STATES, ListedJob
from gpuroom.jobs.store import JobStore, StoreError, try_lock
from gpuroom.launch.attempt import Attempt, AttemptEnd, Listed
from gpuroom.launch.threads import start_thread
from gpuroom_agent.ledger.job_process import JobProcess
from gpuroom_core.postmortem.retry import Room

_CHECK_PEAK_S = 2.0
# Each write waits for the disk, so a peak that creeps up is not written every time.
_NOTABLE_RISE = 1.01
# The use of the GPUs is saved less and less often, because a mean changes less as the job gets older.
_USE_EVERY_S, _USE_AGE_RATIO = 10.0, 1.1


class JobEntry:
    def __init__(self, store: JobStore, job: ListedJob) -> None:
        self.job, self._store = job, store
        self._lock_descriptor: int | None = None
        self._ended = threading.Event()

    @contextlib.contextmanager
    def changing(self) -> Iterator[ListedJob]:
        """The job as the list has it now. Another command may have changed it, to cancel it for example."""
        with self._store.transaction() as tables:
            job = tables.job(self.job.number)
            yield job
            tables.save(job)
        self.job = job

    def hold(self) -> None:
        """Show that the job has a launcher, until `close`. Call it in a transaction."""
        if self._lock_descriptor is None:
            self._lock_descriptor = try_lock(self._store.status_path(self.job.number))
            if self._lock_descriptor is not None:
                os.truncate(self._lock_descriptor, 0)

    def start(self, attempt: Attempt, pid: int, log_start_bytes: int = 0, retry_room: Room | None = None) -> bool:
        """Returns False if the job no longer waits."""
        with self.changing() as job:
            if job.state != "waiting":
                return False
            self.hold()
            job.state, job.attempts, job.started_at = "running", attempt.number, time.time()
            job.process, job.run_id, job.log_start_bytes = JobProcess.of(pid), attempt.run_id, log_start_bytes
            job.gpus = {gpu.uuid or gpu.label: gpu.label for gpu in attempt.selection.answer.gpus}
            job.has_whole_gpus = attempt.request.options.request.policy == "exclusive"
            job.retry_room, job.size, job.has_limit = retry_room, attempt.request.size, attempt.has_limit
            job.probe_folder = os.fsencode(attempt.probe_folder) if attempt.probe_folder else None
            job.peak_bytes, job.cause, job.outcome, job.summary = None, None, "", ""
            job.gpu_use = []
        ended = self._ended = threading.Event()
        start_thread("job peak", lambda: self._follow_use(attempt, ended))
        return True

    def listed(self) -> Listed:
        with contextlib.suppress(StoreError), self._store.transaction() as tables:
            self.job = tables.job(self.job.number)
        return Listed(self.job.id, self.job.shown_command, self.job.stop_as)

    def end(self, ended: AttemptEnd) -> None:
        self._ended.set()
        end = ended.end
        with self.changing() as job:
            note_end(job, ended.status, time.time(), end.case if end else None, end.cause if end else None)
            job.peak_bytes, job.probe_folder = end.peak_bytes if end else job.peak_bytes, None
            job.gpu_use = end.gpu_use if end else job.gpu_use
            add_last_line(self._store, job)
            if ended.following:
                wait_again(job, ended.following)
            # A queue can start the next attempt as soon as this transaction ends.
            if job.submission is not None:
                self._release_lock()

    def end_without_start(self, status: int | None, outcome: str, summary: str = "") -> None:
        """Without a `status`, the user has stopped the wait."""
        with self.changing() as job:
            if job.state == "waiting":
                job.state = job.stop_as or ("cancelled" if status is None else "failed")
                job.exit_status, job.ended_at = status, time.time()
                job.outcome = f"{job.outcome}; {outcome}" if job.attempts and outcome else outcome
                job.summary = f"{job.summary} {summary}".strip() if job.attempts else summary

    def close(self) -> None:
        """The status file stays if the job's end is not in the list, so that a later command can read it."""
        self._ended.set()
        self._release_lock()
        if self.job.state not in ACTIVE_STATES:
            with contextlib.suppress(OSError):
                self._store.status_path(self.job.number).unlink()

    def _release_lock(self) -> None:
        descriptor, self._lock_descriptor = self._lock_descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _follow_use(self, attempt: Attempt, ended: threading.Event) -> None:
        written_bytes, started_at, written_age_s = 0, time.monotonic(), 0.0
        while not ended.wait(_CHECK_PEAK_S):
            peak_bytes, age_s = attempt.peak_bytes or 0, time.monotonic() - started_at
            if peak_bytes > written_bytes * _NOTABLE_RISE or age_s > written_age_s * _USE_AGE_RATIO + _USE_EVERY_S:
                with contextlib.suppress(StoreError), self._store.transaction() as tables:
                    job = tables.job(self.job.number)
                    if job.state == "running" and job.run_id == attempt.run_id:
                        job.peak_bytes, job.gpu_use = attempt.peak_bytes, attempt.gpu_use
                        written_bytes, written_age_s = peak_bytes, age_s
                        tables.save(job)
