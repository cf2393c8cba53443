"""A seeded day of simulated jobs: bursts of arrivals, more than 32 GPUs can hold."""

import random
from dataclasses import dataclass

GPUS, GPUS_PER_NODE, GPU_MIB = 32, 8, 81920
DAY_S, STEP_S = 86400, 5
# Peak memory times run time, as a share of what the cluster has in a day.
OFFERED_LOAD = 1.1
_LEAK_START_RATIO = 0.5
_KINDS = ("steady",) * 5 + ("swinging",) * 3 + ("leaking", "under-asking")


@dataclass(eq=False)
class Task:
    number: int
    kind: str
    arrives_at: float
    peak_mib: int
    delay_s: float  # from its start to its first allocation
    run_s: float
    period_s: float
    asked_ratio: float  # of its peak
    claims: bool = True  # False: its owner does not use gpuroom
    started_at: float | None = None
    seen_mib: int = 0  # the most that it has held so far
    used_mib: int = 0
    overbooked_by: str | None = None  # why its placement overbooked the GPU
    retries: int = 0
    retry_mib: int | None = None  # what its latest retry asks for

    @property
    def asked_mib(self) -> int:
        return self.retry_mib or round(self.peak_mib * self.asked_ratio)

    @property
    def first_gpu(self) -> int:
        """Of its own node. Jobs are started on the nodes in turn."""
        return self.number % (GPUS // GPUS_PER_NODE) * GPUS_PER_NODE

    def demand_mib(self, now: float) -> int:
        age_s = now - self.started_at - self.delay_s
        if age_s < 0:
            return 0
        if self.kind == "swinging":
            return self.peak_mib if age_s % self.period_s > 0.7 * self.period_s else round(0.35 * self.peak_mib)
        if self.kind == "leaking":
            return round(self.peak_mib * (_LEAK_START_RATIO + (1 - _LEAK_START_RATIO) * min(1, age_s / self.run_s)))
        return self.peak_mib


def day(seed: int, outsiders: float = 0.0, *, unforeseen_leaks: bool = False) -> list[Task]:
    """`outsiders` is the share of jobs that take the GPU with most free memory, whatever the policy.

    A leaking job climbs from half its peak. With `unforeseen_leaks` it asks only for that half.
    """
    asked_ratios = {"under-asking": 0.7, "leaking": _LEAK_START_RATIO if unforeseen_leaks else 1}
    seeded, tasks, offered = random.Random(seed), [], 0.0
    while offered < OFFERED_LOAD * GPUS * GPU_MIB * DAY_S:
        burst_at = seeded.uniform(0, DAY_S) if tasks else 0
        for _ in range(seeded.randint(1, 24)):
            task = Task(
                len(tasks) + 1,
                kind := seeded.choice(_KINDS),
                arrives_at=burst_at + seeded.uniform(0, 60),
                peak_mib=round(GPU_MIB * seeded.uniform(0.1, 0.9)),
                delay_s=seeded.uniform(10, 180),
                run_s=seeded.uniform(600, 10800),
                period_s=seeded.uniform(30, 600),
                asked_ratio=asked_ratios.get(kind, 1),
                claims=seeded.random() >= outsiders,
            )
            tasks.append(task)
            offered += task.peak_mib * task.run_s
    return sorted(tasks, key=lambda task: task.arrives_at)
