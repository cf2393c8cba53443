"""Which queues run, and which have stopped with jobs left.

A user has one queue on a machine, and one more in each Slurm job, because that has its own GPUs and its own end.
"""

import contextlib
import os
from collections import defaultdict

import psutil

from gpuroom.jobs.store import JobStore, is_locked
from gpuroom.jobs.tables import JobTables


def own_allocation() -> str:
    return os.environ.get("SLURM_JOB_ID", "")


def served_submissions(store: JobStore, tables: JobTables) -> set[int]:
    """Those whose queue has a process that starts their jobs."""
    queues = tables.queues()
    allocations = {allocation for _, allocation in queues.values() if allocation is not None}
    served = {allocation for allocation in allocations if is_locked(store.queue_lock_path(allocation))}
    return {number for number, (_, allocation) in queues.items() if allocation in served}


def stopped_queues(store: JobStore, tables: JobTables) -> list[list[int]]:
    """The submissions of each queue that was stopped or killed before its end. The latest is last."""
    served, queues, by_queue = served_submissions(store, tables), tables.queues(), defaultdict[int, list[int]](list)
    for number, (queue, _) in queues.items():
        if number not in served:
            by_queue[queue].append(number)
    # A killed queue still has its allocation. Even if all of its jobs have ended, it has messages to send.
    return [
        numbers
        for _, numbers in sorted(by_queue.items())
        if queues[numbers[-1]][1] is not None or tables.has_active_jobs(numbers)
    ]


def sign_queue_lock(descriptor: int) -> None:
    os.truncate(descriptor, 0)
    os.pwrite(descriptor, str(os.getpid()).encode(), 0)


def describe_suspension(store: JobStore) -> list[str]:
    """A note, if the queue's process is suspended. Call it in a transaction."""
    path = store.queue_lock_path(own_allocation())
    with contextlib.suppress(OSError, ValueError, psutil.Error):
        if is_locked(path) and psutil.Process(pid := int(path.read_text())).status() == psutil.STATUS_STOPPED:
            return [f"Your queue is suspended, so it starts no job and records no end. Run `kill -CONT {pid}`."]
    return []
