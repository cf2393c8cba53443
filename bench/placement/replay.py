"""Run a day of jobs under one policy, and count what happens to them."""

from collections import Counter
from dataclasses import dataclass, field

from workload import DAY_S, GPU_MIB, GPUS, STEP_S

from gpuroom_core.placement.sizing import retry_size_bytes
from gpuroom_core.units import MIB

CAUSES = ("collision", "peak seen", "peak unseen", "under-asked", "leak")
MAX_RETRIES = 2
LARGE_MIB = 0.75 * GPU_MIB


@dataclass
class Result:
    ooms: Counter = field(default_factory=Counter)
    bystanders: int = 0  # killed though they stayed within what they asked for
    finished: int = 0
    large_finished: int = 0
    waits_s: list = field(default_factory=list)  # of each request; a retry is a new one
    longest_large_wait_s: float = 0.0
    in_use: float = 0.0

    def note_wait(self, task, until):
        self.waits_s.append(max(0, until - task.arrives_at))
        if task.asked_mib >= LARGE_MIB:
            self.longest_large_wait_s = max(self.longest_large_wait_s, self.waits_s[-1])


def replay(policy, arrivals, *, limit_and_retry=False):
    result, gpus, waiting, coming = Result(), [[] for _ in range(GPUS)], [], arrivals[::-1]
    for now in range(0, DAY_S, STEP_S):
        while coming and coming[-1].arrives_at <= now:
            waiting.append(coming.pop())
        for tasks in gpus:
            for task in [task for task in tasks if now > task.started_at + task.delay_s + task.run_s]:
                tasks.remove(task)
                result.finished += 1
                result.large_finished += task.peak_mib >= LARGE_MIB
            if limit_and_retry:
                waiting += _stop_at_limits(tasks, now, result)
            _allocate(tasks, now, result)
        for task, gpu in policy(waiting, gpus, now):
            task.started_at, task.overbooked_by = now, _overbooking_cause(task, gpus[gpu])
            gpus[gpu].append(task)
            waiting.remove(task)
            result.note_wait(task, now)
        result.in_use += sum(task.used_mib for tasks in gpus for task in tasks) * STEP_S
    result.in_use /= GPUS * GPU_MIB * DAY_S
    # A job that never started has waited until the end of the day.
    for task in (*waiting, *coming):
        result.note_wait(task, DAY_S)
    return result


def _stop_at_limits(tasks, now, result):
    """A capped job that wants more than it asked for fails alone. Returns those that ask again, from their start."""
    retried = []
    for task in [task for task in tasks if task.claims and task.demand_mib(now) > task.asked_mib]:
        tasks.remove(task)
        result.ooms[_own_cause(task)] += 1
        size_bytes = retry_size_bytes(task.asked_mib * MIB, task.demand_mib(now) * MIB, GPU_MIB * MIB)
        if size_bytes and task.kind != "leaking" and task.retries < MAX_RETRIES:
            task.retries, task.retry_mib = task.retries + 1, size_bytes // MIB
            task.arrives_at, task.started_at, task.used_mib, task.seen_mib = now, None, 0, 0
            retried.append(task)
    return retried


def _allocate(tasks, now, result):
    """Jobs keep the memory that they hold. A job that asks for more than is free dies."""
    demands = {task: task.demand_mib(now) for task in tasks}
    for task in sorted(tasks, key=lambda task: demands[task] - task.used_mib):
        if demands[task] == task.used_mib:
            continue
        if sum(other.used_mib for other in tasks) - task.used_mib + demands[task] > GPU_MIB:
            result.ooms[_cause_of(tasks, demands)] += 1
            result.bystanders += demands[task] <= task.asked_mib
            tasks.remove(task)
        else:
            task.used_mib, task.seen_mib = demands[task], max(task.seen_mib, demands[task])


def _overbooking_cause(task, others):
    """At placement time: why the jobs cannot all get what they asked for, or None if they can."""
    if task.asked_mib + sum(other.asked_mib for other in others) <= GPU_MIB:
        return None
    if task.asked_mib + sum(other.seen_mib for other in others) > GPU_MIB:
        return "peak seen"
    return "collision" if any(not other.seen_mib for other in others) else "peak unseen"


def _cause_of(tasks, demands):
    if sum(min(demands[task], task.asked_mib) for task in tasks) > GPU_MIB:
        return next(task.overbooked_by for task in reversed(tasks) if task.overbooked_by)
    return _own_cause(max(tasks, key=lambda task: demands[task] - task.asked_mib))


def _own_cause(task):
    return "leak" if task.kind == "leaking" else "under-asked"
