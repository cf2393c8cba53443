"""Run reads that can block for ever on another thread, and stop waiting for them after a time."""

import logging
import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
log = logging.getLogger(__name__)

_MAX_STUCK_THREADS = 4


class _Worker:
    """Its thread ends when nothing refers to the worker any more, and its last task has returned."""

    def __init__(self) -> None:
        self.tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        # An executor would not do, because Python waits for its threads at exit.
        self.thread = threading.Thread(target=self._run, args=(self.tasks,), name="process reader", daemon=True)
        self.thread.start()
        weakref.finalize(self, self.tasks.put, None)

    @staticmethod
    def _run(tasks: "queue.SimpleQueue[Callable[[], None] | None]") -> None:
        while task := tasks.get():
            task()


class TimedReader:
    """One thread does all reads. It is replaced only when a read is stuck."""

    def __init__(self) -> None:
        self._worker: _Worker | None = None
        self._stuck: dict[int, threading.Thread] = {}  # by the PID that they read

    def read(self, pid: int, read: Callable[[], T], timeout_s: float) -> T | None:
        """None if the read fails or is slow, or if an earlier read of this PID or too many others are stuck."""
        self._stuck = {stuck_pid: thread for stuck_pid, thread in self._stuck.items() if thread.is_alive()}
        if pid in self._stuck or len(self._stuck) >= _MAX_STUCK_THREADS:
            return None
        if self._worker is None or not self._worker.thread.is_alive():
            self._worker = _Worker()
        result: Future[T] = Future()

        def task() -> None:
            try:
                result.set_result(read())
            except Exception as error:
                result.set_exception(error)

        self._worker.tasks.put(task)
        try:
            return result.result(timeout_s)
        except TimeoutError:
            self._stuck[pid], self._worker = self._worker.thread, None
        except Exception:  # One odd process must not stop the readings of the whole node.
            log.exception("Cannot read the process with the PID %d.", pid)
        return None
