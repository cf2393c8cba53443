"""Verdicts on seeded job endings, played through the real tracker. Run with -s to see the figures.

Only failed jobs are scored. Exit status 0 alone decides a clean exit, so counting those would inflate the accuracy.
"""

import functools
import math
import random
from collections import Counter
from dataclasses import dataclass

import pytest

from gpuroom_core.postmortem.failure_log import read_failure
from gpuroom_core.postmortem.verdict import explain
from gpuroom_core.tracking.events import XidEvent
from support.timeline import EPOCH, Job, Timeline

SEEDS = (1, 2, 3, 4, 5)

# The tests share cached endings, so they run in one worker.
pytestmark = pytest.mark.xdist_group("accuracy")


@dataclass
class Scenario:
    verdict: str
    status: int
    job: Job | None
    others: tuple[Job, ...] = ()
    log: str = "epoch 3: loss 0.25"
    asked_mib: float = 0  # the request that was refused
    xid: int | None = None


def job(mib, life_s):
    return Job(lambda age_s: mib(age_s) * min(1, (age_s + 1) / 8), start_s=600, end_s=600 + life_s)


def steady(rng, mib):
    ripple, period_s = rng.choice((0, 0.01, 0.03)), rng.uniform(3, 40)
    return lambda age_s: mib * (1 - ripple * (age_s % period_s) / period_s)


def rising(rng, from_mib, to_mib, life_s):
    steps = rng.choice((10, 30, 10_000))
    return lambda age_s: from_mib + (to_mib - from_mib) * math.ceil(age_s / life_s * steps) / steps


def small_neighbour(rng, total):
    mib = rng.choice((0, 0, rng.uniform(0.03, 0.15) * total))
    return ((Job(steady(rng, mib), pid=200, user="tuner"),) if mib else ()), total - mib


def last_request(rng, room):
    """The size of the refused request, and what the job held when it made it."""
    asked = room * rng.choice((0.002, 0.02, 0.06, 0.15))
    return asked, room - asked * rng.random()


def leak(rng, total, life_s):
    others, room = small_neighbour(rng, total)
    asked, held = last_request(rng, room)
    return Scenario("leak", 1, job(rising(rng, room * rng.uniform(0.2, 0.7), held, life_s), life_s), others, "", asked)


def spike(rng, total, life_s):
    others, room = small_neighbour(rng, total)
    level, lasts_s = steady(rng, room * rng.uniform(0.3, 0.75)), rng.choice((0.3, 1, 4))
    asked, held = last_request(rng, room)
    if rng.random() < 0.15:  # one allocation for the whole spike, which the curve does not show
        asked, lasts_s = room, 0
    burst = job(lambda age_s: held if age_s >= life_s - lasts_s else level(age_s), life_s)
    return Scenario("spike", 1, burst, others, "", asked)


def squeezed(rng, total, life_s):
    own = total * rng.uniform(0.25, 0.6)
    asked, held = last_request(rng, total - own)
    if rng.random() < 0.6:
        other = Job(lambda age_s: held, start_s=600 + life_s - rng.uniform(2, 100), pid=200, user="tuner")
    else:
        other = Job(rising(rng, held / 3, held, 600 + life_s), pid=200, user="tuner")
    return Scenario("neighbour", 1, job(steady(rng, own), life_s), (other,), "", asked)


def crowded(rng, total, life_s):
    taken, life_s = total * rng.uniform(0.4, 0.9), rng.uniform(10, 60)
    asked, held = last_request(rng, total - taken)
    other = Job(steady(rng, taken), pid=200, user="tuner", listed=rng.random() < 0.7)
    return Scenario("neighbour", 1, job(lambda age_s: held * age_s / life_s, life_s), (other,), "", asked)


def too_big(rng, total, life_s):
    life_s, (asked, held) = rng.uniform(10, 150), last_request(rng, total)
    loaded_s, weights = life_s * rng.uniform(0.3, 0.9), rng.uniform(0.4, 0.9) * held
    loading = job(lambda age_s: held if age_s > life_s - 2 else weights * min(1, age_s / loaded_s), life_s)
    return Scenario("too_big", 1, loading, (), "", asked)


def wrong_gpu(rng, total, life_s):
    return Scenario("wrong_gpu", 1, None, log="RuntimeError: CUDA error: invalid device ordinal")


def healthy(rng, total, life_s):
    others, room = small_neighbour(rng, total)
    level, high = steady(rng, room * rng.uniform(0.1, 0.8)), room * rng.uniform(0.8, 0.98)
    curves = (
        level,
        level,
        lambda age_s: room * 0.92,  # preallocated
        lambda age_s: high if age_s % 20 < 8 else high / 3,
        rising(rng, room * 0.3, room * rng.uniform(0.5, 0.98), life_s),  # a leak, but the job ends in time
        lambda age_s: high if age_s > life_s - 10 else level(age_s),  # a last evaluation
    )
    return Scenario("not_memory", 0, job(rng.choice(curves), rng.choice((life_s, life_s, 40))), others)


def other_failure(rng, total, life_s):
    scenario = healthy(rng, total, life_s)
    scenario.status, scenario.log, scenario.xid = rng.choice(
        (
            (137, "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.", None),
            (137, "Killed", None),
            (143, "Terminated", None),
            (1, "KeyError: 'labels'", None),
            (1, "RuntimeError: CUDA error: an illegal memory access was encountered", 31),
        )
    )
    return scenario


def oom_line(rng, scenario, total):
    end_s = scenario.job.end_s - 0.01
    own = scenario.job.mib(end_s - scenario.job.start_s)
    free = max(0, total - own - sum(other.mib(end_s - other.start_s) for other in scenario.others))
    return rng.choice(
        (
            f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {scenario.asked_mib:.2f} MiB. GPU 0 has a "
            f"total capacity of {total / 1024:.2f} GiB of which {free:.2f} MiB is free. Process 7 has {own:.2f} MiB "
            f"memory in use. Of the allocated memory {own * 0.9:.2f} MiB is allocated by PyTorch, and 20.00 MiB is "
            "reserved by PyTorch but unallocated.",
            "RuntimeError: CUDA error: out of memory",
            f"RESOURCE_EXHAUSTED: Out of memory while trying to allocate {scenario.asked_mib * 2**20:.0f} bytes.",
        )
    )


def play(scenario, total):
    if scenario.job is None:
        return None
    end_s = scenario.job.end_s
    timeline = Timeline(scenario.job, *scenario.others, total_mib=total)
    timeline.run(599, 20).run(end_s - 25, 10 if end_s > 800 else 2).run(end_s - 6, 1).run(end_s, 0.1, list_every=10)
    if scenario.xid:
        timeline.send(XidEvent(EPOCH + end_s, 0, scenario.xid))
    (ending,) = timeline.run(end_s + 2, 1).endings
    return ending


@functools.cache
def seeded_endings(seed, clean_exits=0):
    """100 failed jobs, and then the clean exits."""
    rng, endings = random.Random(seed), []
    failures = (leak, spike, squeezed, too_big, other_failure, leak, spike, crowded, wrong_gpu, other_failure)
    for kind in (*failures * 10, *[healthy] * clean_exits):
        total = rng.choice((6_000, 12_000, 24_000, 80_000))
        scenario = kind(rng, total, rng.choice((300, 600, 1200, 3600)) * rng.uniform(1, 1.3))
        failure = read_failure([scenario.log or oom_line(rng, scenario, total)])
        endings.append((scenario, play(scenario, total), failure))
    return endings


def confusion_table(seed, given):
    """The number of failed jobs for each pair of a true cause and a verdict."""
    table = Counter()
    for scenario, ending, failure in seeded_endings(seed):
        known = {"status and log": (scenario.status, failure), "status": (scenario.status,), "neither": ()}[given]
        table[scenario.verdict, explain(ending, *known).verdict] += 1
    return table


# These are measurements, not targets. They show when a change of the rules moves the verdicts of jobs with no probe.
@pytest.mark.parametrize(
    ("given", "right_by_seed"),
    [
        ("status and log", [95, 91, 95, 93, 94]),
        ("status", [72, 74, 77, 72, 72]),
        ("neither", [70, 72, 73, 72, 70]),
    ],
)
def test_right_verdicts_on_100_failed_jobs(given, right_by_seed):
    tables = [confusion_table(seed, given) for seed in SEEDS]
    right = [sum(count for (cause, verdict), count in table.items() if cause == verdict) for table in tables]
    unknown = [sum(count for (_, verdict), count in table.items() if verdict == "unknown") for table in tables]
    print(f"\nGiven {given}, of 100 failed jobs for each seed: {right} right, {unknown} unknown")
    for (cause, verdict), count in sorted(sum(tables, Counter()).items()):
        print(f"  cause {cause}, verdict {verdict}: {count} over all seeds")

    assert right == right_by_seed


def test_without_the_log_the_misses_are_mostly_unknown():
    table = sum((confusion_table(seed, "status") for seed in SEEDS), Counter())

    assert {(cause, verdict): count for (cause, verdict), count in table.items() if cause != verdict} == {
        ("wrong_gpu", "unknown"): 50,
        ("spike", "unknown"): 21,
        ("not_memory", "unknown"): 24,
        ("neighbour", "unknown"): 4,
        ("too_big", "unknown"): 1,
        # From outside, a slow load of a model looks like a leak, and a first step after a pause looks like a spike.
        ("too_big", "leak"): 24,
        ("too_big", "spike"): 8,
        ("not_memory", "leak"): 1,
    }


def test_a_clean_exit_is_never_blamed_on_memory():
    """The curves of the failed jobs count too: status 0 outweighs even a full GPU."""
    endings = seeded_endings(SEEDS[0], clean_exits=100)

    assert {explain(ending, 0).verdict for _, ending, _ in endings} == {"not_memory"}


def test_without_status_and_log_every_memory_verdict_has_low_confidence():
    verdicts = [explain(ending) for _, ending, _ in seeded_endings(SEEDS[0], clean_exits=100)]

    blamed = [found for found in verdicts if found.verdict not in ("not_memory", "unknown")]
    assert len(blamed) > 30
    assert all(found.confidence == "low" and "may have ended normally" in found.summary for found in blamed)
