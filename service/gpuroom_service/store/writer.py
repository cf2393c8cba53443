"""The only thread that writes. Claims have priority, so that a queue of reports never delays a job's start."""

import itertools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from enum import IntEnum
from typing import Any, TypeVar

import sqlalchemy as sa

from gpuroom_core.errors import RequestError
from gpuroom_service.store.database import Database

T = TypeVar("T")
WRITE_TIMEOUT_S = 8.0


class Urgency(IntEnum):
    CLAIM = 0
    ROUTINE = 1
    STOP = 2


def too_slow() -> RequestError:
    return RequestError(503, "The server's database does not keep up or does not answer. Try again shortly.")


class Writer:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._queue: queue.PriorityQueue[tuple[int, int, Callable[[], None] | None]] = queue.PriorityQueue()
        self._order = itertools.count()
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._thread.start()

    def schedule(self, task: Callable[[], None], urgency: Urgency = Urgency.ROUTINE) -> None:
        """`task` runs on the writer's thread, opens its own transactions and handles its own errors."""
        self._queue.put((urgency, next(self._order), task))

    def commit(self, change: Callable[[sa.Connection], T], urgency: Urgency = Urgency.ROUTINE) -> T:
        """Run `change` in a transaction of its own, and wait for it."""
        future: Future[Any] = Future()

        def task() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    with self.database.write() as connection:
                        result = change(connection)
                    future.set_result(result)
                except Exception as error:
                    future.set_exception(error)

        self.schedule(task, urgency)
        try:
            result: T = future.result(WRITE_TIMEOUT_S)
        except TimeoutError:
            future.cancel()
            raise too_slow() from None
        return result

    def has_waiting_tasks(self) -> bool:
        return not self._queue.empty()

    def close(self) -> None:
        self._queue.put((Urgency.STOP, 0, None))
        self._thread.join(WRITE_TIMEOUT_S)

    def _run(self) -> None:
        while (task := self._queue.get()[2]) is not None:
            task()
