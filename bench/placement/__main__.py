"""Replay a simulated day on 32 GPUs under each way of choosing a GPU.

    python bench/placement [--seed N]

Exit status 0 means the targets hold.
"""

import argparse
import statistics
import sys
from collections import Counter
from dataclasses import dataclass, field

import policies
from workload import DAY_S, GPU_MIB, GPUS, day

CAUSES = ("collision", "peak seen", "peak unseen", "under-asked", "leak")


@dataclass
class Result:
    ooms: Counter = field(default_factory=Counter)
    bystanders: int = 0  # killed though they stayed within what they asked for
    finished: int = 0
    waits_s: list = field(default_factory=list)
    in_use: float = 0.0


def overbooking_cause(task, others):
    """At placement time: why the jobs cannot all get what they asked for, or None if they can."""
    if task.asked_mib + sum(other.asked_mib for other in others) <= GPU_MIB:
        return None
    if task.asked_mib + sum(other.seen_mib for other in others) > GPU_MIB:
        return "peak seen"
    return "collision" if any(not other.seen_mib for other in others) else "peak unseen"


def cause_of(tasks, demands):
    if sum(min(demands[task], task.asked_mib) for task in tasks) > GPU_MIB:
        return next(task.overbooked_by for task in reversed(tasks) if task.overbooked_by)
    over = max(tasks, key=lambda task: demands[task] - task.asked_mib)
    return "leak" if over.kind == "leaking" else "under-asked"


def allocate(tasks, now, result):
    """Jobs keep the memory that they hold. A job that asks for more than is free dies."""
    demands = {task: task.demand_mib(now) for task in tasks}
    for task in sorted(tasks, key=lambda task: demands[task] - task.used_mib):
        if demands[task] == task.used_mib:
            continue
        if sum(other.used_mib for other in tasks) - task.used_mib + demands[task] > GPU_MIB:
            result.ooms[cause_of(tasks, demands)] += 1
            result.bystanders += demands[task] <= task.asked_mib
            tasks.remove(task)
        else:
            task.used_mib, task.seen_mib = demands[task], max(task.seen_mib, demands[task])


def replay(policy, arrivals):
    result, gpus, waiting, coming = Result(), [[] for _ in range(GPUS)], [], arrivals[::-1]
    for now in range(0, DAY_S, policies.STEP_S):
        while coming and coming[-1].arrives_at <= now:
            waiting.append(coming.pop())
        for tasks in gpus:
            for task in [task for task in tasks if now > task.started_at + task.delay_s + task.run_s]:
                tasks.remove(task)
                result.finished += 1
            allocate(tasks, now, result)
        for task, gpu in policy(waiting, gpus, now):
            task.started_at, task.overbooked_by = now, overbooking_cause(task, gpus[gpu])
            gpus[gpu].append(task)
            waiting.remove(task)
        result.in_use += sum(task.used_mib for tasks in gpus for task in tasks) * policies.STEP_S
    result.in_use /= GPUS * GPU_MIB * DAY_S
    # A job that never started has waited until the end of the day.
    result.waits_s = [
        max(0, (DAY_S if task.started_at is None else task.started_at) - task.arrives_at) for task in arrivals
    ]
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    seed = parser.parse_args().seed
    runs = {
        "gpuroom": (policies.Gpuroom(), day(seed)),
        "most free memory now": (policies.most_free_now, day(seed)),
        "first idle GPU": (policies.first_idle, day(seed)),
        "always gpu0": (policies.always_gpu0, day(seed)),
        "most free now, ties spread": (policies.most_free_ties_spread, day(seed)),
        "one job per GPU, locked": (policies.one_job_per_gpu, day(seed)),
        "gpuroom, leaks not asked for": (policies.Gpuroom(), day(seed, unforeseen_leaks=True)),
        "gpuroom, 20% of jobs not using it": (policies.Gpuroom(), day(seed, outsiders=0.2)),
    }
    print(f"Simulated: {len(day(seed))} jobs in a day on {GPUS} GPUs, seed {seed}.\n")
    headings = ("Policy", "OOMs", *CAUSES, "Bystanders", "Finished", "Median wait", "Memory in use")
    print(f"| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
    results = {}
    for name, (policy, arrivals) in runs.items():
        result = results[name] = replay(policy, arrivals)
        counts = (result.ooms.total(), *(result.ooms[cause] for cause in CAUSES), result.bystanders, result.finished)
        wait = f"{statistics.median(result.waits_s) / 60:.0f} min"
        print(f"| {name} | {' | '.join(map(str, counts))} | {wait} | {result.in_use:.0%} |", flush=True)

    ours = results["gpuroom"]
    avoidable = ours.ooms["collision"] + ours.ooms["peak seen"]
    oom_ratio = ours.ooms.total() / results["most free memory now"].ooms.total()
    use_ratio = ours.in_use / results["first idle GPU"].in_use
    print(f"\nOOMs from a collision or a peak already seen: {avoidable} (target 0)")
    print(f"OOMs beside most free memory now: {oom_ratio:.3f} x (target at most 0.1)")
    print(f"Memory in use beside first idle GPU: {use_ratio:.2f} x (target at least 1.3)")
    return 0 if avoidable == 0 and oom_ratio <= 0.1 and use_ratio >= 1.3 else 1


if __name__ == "__main__":
    sys.exit(main())
