"""Verdicts on 200 seeded endings, played through the real tracker. Run with -s to see the figures."""

import math
import random
from dataclasses import dataclass

import pytest

from gpuroom_core.postmortem.failure_log import read_failure
from gpuroom_core.postmortem.verdict import explain
from gpuroom_core.tracking.events import XidEvent
from support.timeline import EPOCH, Job, Timeline

SEED = 1


@dataclass
class Story:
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


def bystander(rng, total):
    mib = rng.choice((0, 0, rng.uniform(0.03, 0.15) * total))
    return ((Job(steady(rng, mib), pid=200, user="tuner"),) if mib else ()), total - mib


def last_request(rng, room):
    """The size of the refused request, and what the job held when it made it."""
    asked = room * rng.choice((0.002, 0.02, 0.06, 0.15))
    return asked, room - asked * rng.random()


def leak(rng, total, life_s):
    others, room = bystander(rng, total)
    asked, held = last_request(rng, room)
    return Story("leak", 1, job(rising(rng, room * rng.uniform(0.2, 0.7), held, life_s), life_s), others, "", asked)


def spike(rng, total, life_s):
    others, room = bystander(rng, total)
    level, lasts_s = steady(rng, room * rng.uniform(0.3, 0.75)), rng.choice((0.3, 1, 4))
    asked, held = last_request(rng, room)
    if rng.random() < 0.15:  # one request for the whole burst, which leaves no mark
        asked, lasts_s = room, 0
    burst = job(lambda age_s: held if age_s >= life_s - lasts_s else level(age_s), life_s)
    return Story("spike", 1, burst, others, "", asked)


def squeezed(rng, total, life_s):
    own = total * rng.uniform(0.25, 0.6)
    asked, held = last_request(rng, total - own)
    if rng.random() < 0.6:
        other = Job(lambda age_s: held, start_s=600 + life_s - rng.uniform(2, 100), pid=200, user="tuner")
    else:
        other = Job(rising(rng, held / 3, held, 600 + life_s), pid=200, user="tuner")
    return Story("neighbour", 1, job(steady(rng, own), life_s), (other,), "", asked)


def crowded(rng, total, life_s):
    taken, life_s = total * rng.uniform(0.4, 0.9), rng.uniform(10, 60)
    asked, held = last_request(rng, total - taken)
    other = Job(steady(rng, taken), pid=200, user="tuner", listed=rng.random() < 0.7)
    return Story("neighbour", 1, job(lambda age_s: held * age_s / life_s, life_s), (other,), "", asked)


def too_big(rng, total, life_s):
    life_s, (asked, held) = rng.uniform(10, 150), last_request(rng, total)
    loaded_s, weights = life_s * rng.uniform(0.3, 0.9), rng.uniform(0.4, 0.9) * held
    loading = job(lambda age_s: held if age_s > life_s - 2 else weights * min(1, age_s / loaded_s), life_s)
    return Story("too_big", 1, loading, (), "", asked)


def wrong_gpu(rng, total, life_s):
    return Story("wrong_gpu", 1, None, log="RuntimeError: CUDA error: invalid device ordinal")


def healthy(rng, total, life_s):
    others, room = bystander(rng, total)
    level, high = steady(rng, room * rng.uniform(0.1, 0.8)), room * rng.uniform(0.8, 0.98)
    curves = (
        level,
        level,
        lambda age_s: room * 0.92,  # preallocated
        lambda age_s: high if age_s % 20 < 8 else high / 3,
        rising(rng, room * 0.3, room * rng.uniform(0.5, 0.98), life_s),  # a leak that the job outran
        lambda age_s: high if age_s > life_s - 10 else level(age_s),  # a last evaluation
    )
    return Story("not_memory", 0, job(rng.choice(curves), rng.choice((life_s, life_s, 40))), others)


def other_death(rng, total, life_s):
    story = healthy(rng, total, life_s)
    story.status, story.log, story.xid = rng.choice(
        (
            (137, "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.", None),
            (137, "Killed", None),
            (143, "Terminated", None),
            (1, "KeyError: 'labels'", None),
            (1, "RuntimeError: CUDA error: an illegal memory access was encountered", 31),
        )
    )
    return story


def oom_line(rng, story, total):
    end_s = story.job.end_s - 0.01
    own = story.job.mib(end_s - story.job.start_s)
    free = max(0, total - own - sum(other.mib(end_s - other.start_s) for other in story.others))
    return rng.choice(
        (
            f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {story.asked_mib:.2f} MiB. GPU 0 has a "
            f"total capacity of {total / 1024:.2f} GiB of which {free:.2f} MiB is free. Process 7 has {own:.2f} MiB "
            f"memory in use. Of the allocated memory {own * 0.9:.2f} MiB is allocated by PyTorch, and 20.00 MiB is "
            "reserved by PyTorch but unallocated.",
            "RuntimeError: CUDA error: out of memory",
            f"RESOURCE_EXHAUSTED: Out of memory while trying to allocate {story.asked_mib * 2**20:.0f} bytes.",
        )
    )


def play(story, total):
    if story.job is None:
        return None
    end_s = story.job.end_s
    timeline = Timeline(story.job, *story.others, total_mib=total)
    timeline.run(599, 20).run(end_s - 25, 10 if end_s > 800 else 2).run(end_s - 6, 1).run(end_s, 0.1, list_every=10)
    if story.xid:
        timeline.send(XidEvent(EPOCH + end_s, 0, story.xid))
    (ending,) = timeline.run(end_s + 2, 1).endings
    return ending


def seeded_endings(seed):
    rng, endings = random.Random(seed), []
    deaths = (leak, spike, squeezed, too_big, other_death, leak, spike, crowded, wrong_gpu, other_death)
    for kind in (*deaths * 10, *[healthy] * 100):
        total = rng.choice((6_000, 12_000, 24_000, 80_000))
        story = kind(rng, total, rng.choice((300, 600, 1200, 3600)) * rng.uniform(1, 1.3))
        failure = read_failure([story.log or oom_line(rng, story, total)])
        endings.append((story, play(story, total), failure))
    return endings


@pytest.fixture(scope="module")
def endings():
    return seeded_endings(SEED)


def share_right(name, pairs):
    share = sum(story.verdict == found.verdict for story, found in pairs) / len(pairs)
    unknown = sum(found.verdict == "unknown" for _, found in pairs) / len(pairs)
    print(f"\n{name}: {share:.1%} right, {unknown:.1%} unknown")
    return share


def test_nine_verdicts_in_ten_are_right_given_the_exit_status(endings):
    assert share_right("exit status", [(s, explain(ending, s.status)) for s, ending, _ in endings]) >= 0.9


def test_nine_verdicts_in_ten_are_right_given_the_log_too(endings):
    assert share_right("status and log", [(s, explain(ending, s.status, log)) for s, ending, log in endings]) >= 0.9


def test_a_clean_exit_is_never_a_crash(endings):
    assert {explain(ending, 0).verdict for _, ending, _ in endings} == {"not_memory"}


def test_with_neither_status_nor_log_every_verdict_is_hedged(endings):
    pairs = [(story, explain(ending)) for story, ending, _ in endings]
    share_right("neither", pairs)

    blamed = [found for _, found in pairs if found.verdict not in ("not_memory", "unknown")]
    assert len(blamed) > 30
    assert all(found.confidence == "low" and "may have ended normally" in found.summary for found in blamed)
