"""Send a queue's messages on a thread, so that a slow receiver delays no job."""

from collections import defaultdict
from collections.abc import Callable
from queue import SimpleQueue

from gpuroom.config.loading import node_name
from gpuroom.jobs.records import ListedJob
from gpuroom.jobs.store import JobStore
from gpuroom.jobs.tables import JobTables
from gpuroom.launch.own_errors import harmless
from gpuroom.launch.threads import start_thread
from gpuroom.notify.reporting import deliver, likeness, needs_message, report_failure
from gpuroom.notify.sending import Message
from gpuroom.notify.texts import describe_queue_end

_PAUSES_S = (2, 10)


class QueueMessages:
    def __init__(self, store: JobStore) -> None:
        self._store = store
        self._tasks: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._failures: dict[tuple[object, ...], None] = {}  # the kinds that wait to be sent
        self._thread = start_thread("queue messages", self._run)

    def note_end(self, tables: JobTables, job: ListedJob) -> None:
        submission = tables.submission(job.submission or 0) if needs_message(job) else None
        urls = submission.flags.notify_urls(submission.config) if submission else ()
        # If the receiver is down, each of forty like failures must not wait for its own tries.
        if submission and urls and (kind := (urls, likeness(job))) not in self._failures:
            node, self._failures[kind] = node_name(submission.config), None
            self._tasks.put(lambda: report_failure(self._store, job, urls, node, _PAUSES_S))
            self._tasks.put(lambda: self._failures.pop(kind))

    def write_digests(self, tables: JobTables, submissions: list[int]) -> dict[str, Message]:
        """One for each URL, about the jobs that were queued with it."""
        by_url, node = defaultdict[str, list[int]](list), ""
        for number in submissions:
            if submission := tables.submission(number):
                node = node_name(submission.config)
                for url in submission.flags.notify_urls(submission.config):
                    by_url[url].append(number)
        jobs = {url: tables.of_submissions(numbers) for url, numbers in by_url.items()}
        return {url: describe_queue_end(own, node) for url, own in jobs.items() if own}

    def finish(self, digests: dict[str, Message]) -> None:
        """Returns when all has been sent."""
        self._tasks.put(lambda: [deliver(self._store, url, digest, _PAUSES_S) for url, digest in digests.items()])
        self._tasks.put(None)
        self._thread.join()

    def _run(self) -> None:
        while task := self._tasks.get():
            with harmless("sending a message"):
                task()
