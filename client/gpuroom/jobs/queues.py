"""Which queues run, and which have stopped with jobs left.

A user has one queue on a machine, and one more in each Slurm job, because that has its own GPUs and its own end.
"""

import os
from collections import defaultdict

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
    served, by_queue = served_submissions(store, tables), defaultdict[int, list[int]](list)
    for number, (queue, _) in tables.queues().items():
        if number not in served:
            by_queue[queue].append(number)
    stopped = (numbers for _, numbers in sorted(by_queue.items()))
    return [numbers for numbers in stopped if not tables.states_of(numbers).keys().isdisjoint(("waiting", "running"))]
