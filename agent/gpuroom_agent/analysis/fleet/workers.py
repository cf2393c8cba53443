"""Replay cards in several processes, because a month of one GPU takes about a second of CPU time."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from gpuroom_core.errors import GpuroomError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_WORKERS = 8  # The machine can be a login node that many people share.
_WAITING_PER_WORKER = 8  # enough work for the time in which the next batch is fetched


def usable_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(_MAX_WORKERS, cores or 1)


def map_in_workers(work: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """In the order of `items`. Unlike `Executor.map`, it takes only a few of them ahead, which bounds the memory."""
    if workers < 2:
        yield from map(work, items)
        return
    # A fork could copy a lock that the progress bar's thread holds.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _end_with_parent)
    waiting = deque[Future[Result]]()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            while waiting and (waiting[0].done() or len(waiting) > workers * _WAITING_PER_WORKER):
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
    except BrokenProcessPool:
        raise GpuroomError("A process of the analysis was killed. If memory is short, try a longer --step.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _end_with_parent() -> None:
    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=wait, daemon=True).start()
