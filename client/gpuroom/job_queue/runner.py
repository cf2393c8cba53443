"""The loop of a queue's one process. All of its state is in the job list, so another process can go on with it."""

import contextlib
import os
import threading
import time

from gpuroom.job_queue.heap import keep_heap_small
from gpuroom.job_queue.planning import Plan, plan_for, plan_next
from gpuroom.job_queue.progress import Progress, print_news
from gpuroom.job_queue.queue_messages import QueueMessages
from gpuroom.job_queue.queued_attempt import QueuedAttempt
from gpuroom.job_queue.room_waiter import TICK_S, RoomWaiter
from gpuroom.job_queue.stop_request import StopRequest
from gpuroom.jobs.entry import JobEntry
from gpuroom.jobs.queues import own_allocation, sign_queue_lock
from gpuroom.jobs.records import ListedJob
from gpuroom.jobs.stopping import GRACE_S, end_jobs, mark_stopped
from gpuroom.jobs.store import JobStore, StoreError
from gpuroom.jobs.tables import JobTables
from gpuroom.jobs.unwatched import settle_unwatched
from gpuroom.launch.node_watch import NodeWatch
from gpuroom.notify.sending import Message
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.errors import EXIT_NO_ROOM, GpuroomError, NoRoom
from gpuroom_core.text import counted

_READ_LIST_EVERY_S = 0.3
# Time alone can change a plan, and it ends the jobs of a queue that was killed.
_PLAN_EVERY_S = 1.0
_PAUSE_AFTER_ERROR_S = 5.0


class _PlanChanged(Exception):
    """Ends a wait for room, and takes its claim out of the line."""


class Runner:
    def __init__(self, store: JobStore, lock_descriptor: int, revision: int, stop: StopRequest) -> None:
        """It has the queue's lock, and closes that when the queue has ended."""
        keep_heap_small()
        self._store, self._lock_descriptor, self._stop = store, lock_descriptor, stop
        self._progress, self._messages = Progress(revision), QueueMessages(store)
        self._watch = NodeWatch(os.uname().nodename, needs_driver=True)
        self._threads: list[threading.Thread] = []
        self._plan: Plan | None = None
        self._digests: dict[str, Message] | None = None  # None until the queue has ended
        self._read_at = self._planned_at = float("-inf")
        self._skipped_until: dict[int, float] = {}  # by submission
        self._said: set[str] = set()
        self._problem: str | None = ""
        self._own_submissions: list[int] | None = None
        self._known_submissions: set[int] = set()
        with contextlib.suppress(OSError):
            sign_queue_lock(lock_descriptor)

    def run(self, own_submissions: list[int] | None = None) -> bool:
        """Returns True when no job is left, and False when a signal has come."""
        self._own_submissions = own_submissions
        while self._digests is None and not self._stop.number:
            try:
                self._read_list(at_once=self._plan is not None)
                if self._plan:
                    self._start(self._plan)
                else:
                    time.sleep(TICK_S)
            except _PlanChanged:
                continue
            except (GpuroomError, OSError) as error:
                self._set_problem(f"Your queue cannot start jobs now, and keeps trying. {error}")
                for _ in range(round(_PAUSE_AFTER_ERROR_S / TICK_S)):
                    time.sleep(0 if self._stop.number else TICK_S)
        return self._digests is not None

    def stop(self, submissions: list[int] | None, *, with_digest: bool) -> bool:
        """Stop these submissions, or all. Returns whether others are left, which then need a process."""
        stopped = stop_submissions(self._store, submissions, self._stop)
        with self._store.transaction() as tables:
            news = self._progress.take_news(tables, stopped)
            if not (are_left := bool(tables.submissions_in(own_allocation()))):
                self._end(tables, stopped if with_digest else [])
        print_news(news)
        return are_left

    def close(self) -> None:
        self._watch.close()
        self._messages.finish(self._digests or {})

    def _read_list(self, *, at_once: bool = False) -> None:
        """Tell of what has changed, and plan the next start."""
        running = [thread for thread in self._threads if thread.is_alive()]
        if not at_once and running == self._threads and time.monotonic() - self._read_at < _READ_LIST_EVERY_S:
            return
        self._threads, self._read_at = running, time.monotonic()
        with self._store.transaction() as tables:
            is_same = tables.revision() == self._progress.revision and self._read_at - self._planned_at < _PLAN_EVERY_S
            if is_same and not at_once:
                return
            now, submissions, self._planned_at = time.time(), tables.submissions_in(own_allocation()), self._read_at
            settle_unwatched(self._store, tables, now)
            news = self._progress.take_news(tables, submissions)
            # A resumed queue can have jobs that failed while it had no process.
            joined, self._known_submissions = set(submissions) - self._known_submissions, set(submissions)
            for job in [*tables.in_state("failed", joined), *news]:
                self._messages.note_end(tables, job)
            # The job that has asked for room keeps its place in the line, even if an earlier one now waits to retry.
            kept = self._plan and plan_for(tables, self._plan.job.number, submissions, now)
            skipped = [number for number, until in self._skipped_until.items() if time.monotonic() < until]
            self._plan = kept or plan_next(tables, submissions, now, skipped)
            own, is_active = self._own_submissions, tables.has_active_jobs(submissions)
            if not (is_active or running):
                self._end(tables, submissions)
            are_only_others_left = is_active and own is not None and not tables.has_active_jobs(own)
        print_news(news)
        # It stays, because only the process that has started a job can write its full post-mortem.
        if are_only_others_left:
            self._own_submissions = None
            print_stderr("This command's jobs have ended. It stays for those that were added; Ctrl-C detaches them.")

    def _end(self, tables: JobTables, submissions: list[int]) -> None:
        """The lock is released within the transaction, so no job can be added that nobody would start."""
        if self._digests is None:
            digests = self._messages.write_digests(tables, submissions)
            tables.move_submissions(submissions, None)
            tables.remove_unneeded_submissions()
            tables.set_problem("queue", None)
            os.close(self._lock_descriptor)
            self._digests = digests

    def _start(self, plan: Plan) -> None:
        attempt = QueuedAttempt(self._store, plan, self._watch)

        def check_plan() -> None:
            self._read_list()
            current = self._plan
            if self._stop.number or not (current and current.job.number == plan.job.number and current.asks_like(plan)):
                raise _PlanChanged

        def note_reason(headline: str, *reasons: str) -> None:
            self._set_problem(None)
            with attempt.entry.changing() as job:
                _note_wait(job, plan, [headline, *reasons])
            if not self._threads:
                print_stderr(f"{plan.job.id}: {headline}", *reasons)

        try:
            selection, request = attempt.select(RoomWaiter(self._watch, check_plan, note_reason), self._warn_once)
        except GpuroomError as error:
            self._after_refusal(plan, attempt.entry, error)
            return
        if thread := attempt.start(selection, request):
            self._threads.append(thread)
        self._set_problem(None)

    def _after_refusal(self, plan: Plan, entry: JobEntry, error: GpuroomError) -> None:
        reasons = "\n".join(error.reasons) if isinstance(error, NoRoom) else str(error)
        if error.code == "never_fits" and plan.used_uuids is None:
            entry.end_without_start(EXIT_NO_ROOM, "can never fit here", reasons)
        elif time.time() >= plan.gives_up_at and not plan.job.attempts:
            entry.end_without_start(EXIT_NO_ROOM, "no room within its --wait", reasons)
        elif error.code == "never_fits":  # It can fit once the queue's own GPUs change.
            time.sleep(_PLAN_EVERY_S)
        else:
            # Each submission has its own server and token, so the others may still work.
            self._set_problem(f"Your queue cannot start {plan.job.id} now, and keeps trying. {error}")
            self._skipped_until[plan.job.submission or 0] = time.monotonic() + _PAUSE_AFTER_ERROR_S
            self._plan = None

    def _warn_once(self, text: str) -> None:
        if text.startswith("warning") and text not in self._said:
            self._said.add(text)
            print_stderr(text)

    def _set_problem(self, text: str | None) -> None:
        if text != self._problem:
            self._problem = text
            if text:
                print_stderr(f"warning: {text}")
            with contextlib.suppress(StoreError), self._store.transaction() as tables:
                tables.set_problem("queue", text)


def stop_submissions(store: JobStore, submissions: list[int] | None, stop: StopRequest) -> list[int]:
    """Their waiting jobs stay in the list, and their running jobs are interrupted. None means all."""
    with store.transaction() as tables:
        stopped = tables.submissions_in(own_allocation()) if submissions is None else submissions
        tables.move_submissions(stopped, None)
        running = [job for job in tables.in_state("running", stopped) if not job.stop_as]
        mark_stopped(tables, running, "interrupted")
    if running:
        print_stderr(f"Stopping {counted(len(running), 'job')}. Those that still run in {GRACE_S:.0f} s are killed.")
    end_jobs(store, running, GRACE_S, lambda: stop.is_repeated)
    return stopped


def _note_wait(job: ListedJob, plan: Plan, reasons: list[str]) -> None:
    if job.state != "waiting" or job.attempts:
        return
    job.outcome, job.summary = "no room yet", "\n".join(reasons)
    if plan.used_uuids is not None:
        flag = f"--max-gpus {plan.submission.flags.max_gpus}"
        job.outcome += f" within {flag}"
        job.summary += f"\nBecause of {flag}, the job cannot choose among all GPUs."
