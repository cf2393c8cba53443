"""The entry of a `run` in the job list. If the list fails, the job goes on without it."""

import contextlib
import os
import shlex
import time
from collections.abc import Iterator

from gpuroom.jobs.ends import note_end
from gpuroom.jobs.entry import JobEntry
from gpuroom.jobs.records import ListedJob, family_key
from gpuroom.jobs.store import JobStore
from gpuroom.jobs.sweeps import learn_from_sweep
from gpuroom.jobs.unwatched import settle_unwatched
from gpuroom.launch.attempt import Attempt, AttemptEnd, Listed
from gpuroom.launch.own_errors import harmless
from gpuroom.launch.run_options import Launch
from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.ledger.job_process import JobProcess
from gpuroom_agent.processes.redaction import redact_command
from gpuroom_core.errors import GpuroomError

# The user waits for this at the start and at the end of the job.
_TIMEOUT_S = 5


class RunEntry:
    def __init__(self, launch: Launch) -> None:
        self.store, self._entry = JobStore.of(launch.config, _TIMEOUT_S), None
        family = family_key(shlex.join(launch.command), launch.folder)
        self.job = ListedJob(redact_command(launch.command), family, time.time(), launcher=JobProcess.of(os.getpid()))
        with self._or_unlisted(), self.store.transaction() as tables:
            self.store.prune(tables, time.time())
            settle_unwatched(self.store, tables, time.time())
            self._entry = JobEntry(self.store, tables.add(self.job))
            self._entry.hold()

    def sweep_peak_bytes(self) -> int | None:
        if self._entry:
            with self._or_unlisted(), self.store.transaction() as tables:
                return learn_from_sweep(tables, self.job, time.time()).peak_bytes
        return None

    def start(self, attempt: Attempt, pid: int) -> None:
        if self._entry:
            with self._or_unlisted():
                self._entry.start(attempt, pid)

    def listed(self) -> Listed:
        if self._entry:
            with self._or_unlisted():
                return self._entry.listed()
        return Listed(None, self.job.command)

    def end(self, ended: AttemptEnd) -> None:
        if self._entry:
            with self._or_unlisted():
                self._entry.end(ended)
        if self._entry is None:  # The message about a failure still needs these.
            end = ended.end
            note_end(self.job, ended.status, time.time(), end.case if end else None, end.cause if end else None)

    def end_without_start(self, status: int | None, outcome: str = "", summary: str = "") -> None:
        if self._entry:
            with self._or_unlisted():
                self._entry.end_without_start(status, outcome, summary)

    def remove(self) -> None:
        """A request that was refused at once is not a job."""
        if self._entry:
            with self._or_unlisted(), self.store.transaction() as tables:
                tables.remove(self.job.number)
                self._entry.job.state = "cancelled"

    def close(self) -> None:
        if self._entry:
            self._entry.close()

    @contextlib.contextmanager
    def _or_unlisted(self) -> Iterator[None]:
        with harmless("updating your job list"):
            try:
                yield
            except GpuroomError as error:
                print_stderr(f"warning: `gpuroom jobs` will not show this job correctly. {error}")
                self._entry = None
        self.job = self._entry.job if self._entry else self.job
