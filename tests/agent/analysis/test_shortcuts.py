"""The analysis takes shortcuts for samples that come many at a time. None of them may change its result."""

import random

import pytest

from gpuroom_agent.analysis import gpu_analyzer
from gpuroom_agent.analysis.analyze import analyze
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.tracking.events import DeviceList, MemorySample, SamplerHealth
from gpuroom_core.units import MIB
from gpuroom_core.wire.report import Device

TOTAL_MIB = 24_000


class ListedSource:
    def __init__(self, polls):
        self._polls = iter([[DeviceList(0, [Device("GPU-1", 0, "Card", TOTAL_MIB * MIB)], [None])], *polls])

    def now(self):
        return 0.0

    def poll(self, timeout_s):
        return next(self._polls, None)


def wandering(seed, count=6000):
    """Jobs that are level, leak, swing or are absent, at one of several paces."""
    seeded, at, samples = random.Random(seed), 1.8e9, []
    every_s = (0.3, 2, 5, 20, 60)[seed % 5]
    while len(samples) < count:
        level_mib = seeded.choice((20, 600, 9000, 15_000, 21_000, 22_000))
        slope_mib, swing_mib = seeded.choice((0, 0, 2, 10)), seeded.choice((0, 100, 2500)) * (level_mib > 1000)
        for step in range(seeded.randrange(100, 1200)):
            at += every_s * seeded.uniform(0.9, 1.1)
            mib = min(TOTAL_MIB, level_mib + slope_mib * step + seeded.randint(0, swing_mib))
            samples.append(MemorySample(at, 0, mib * MIB))
    return samples


def one_by_one_and_in_batches(samples):
    # Any other event in a poll makes its samples go through the monitor.
    singles = [[sample, SamplerHealth(None)] for sample in samples]
    batches = [samples[first : first + 250] for first in range(0, len(samples), 250)]
    return [analyze(ListedSource(polls), AlertPolicy()) for polls in (singles, batches)]


@pytest.mark.parametrize("strided_after", [20, 5000])
@pytest.mark.parametrize("seed", range(10))
def test_batches_give_the_same_analysis_as_single_samples(seed, strided_after, monkeypatch):
    monkeypatch.setattr(gpu_analyzer, "_MAX_SAMPLES_AHEAD", strided_after * 64)

    slow, fast = one_by_one_and_in_batches(wandering(seed))

    assert slow.gpus[0].alerts and fast == slow


def test_the_curve_and_the_peak_go_on_after_the_list_of_alerts_is_full():
    samples = [MemorySample(60.0 * n, 0, (22_000 if n % 8 == 0 else 9000) * MIB) for n in range(70_000)]
    samples[-5].used_bytes = 23_999 * MIB

    slow, fast = one_by_one_and_in_batches(samples)

    (gpu,) = fast.gpus
    assert fast == slow and fast.notes == ["Only the first 1,000 changes of GPU 0's alerts are listed."]
    assert (gpu.samples, gpu.peak_bytes, gpu.curve[-1][2]) == (70_000, 23_999 * MIB, 23_999 * MIB)
