"""The tracker's faster paths, each against the plain way to get the same answer."""

import random
from itertools import accumulate, pairwise

import pytest

from gpuroom_core.tracking.envelope import LifeCurve, WindowPeak
from gpuroom_core.tracking.trend import Trend, _rising_floors, _rising_peaks


@pytest.mark.parametrize("every_s", [0.4, 3, 10, 70])
def test_many_values_at_once_leave_the_same_state_as_one_at_a_time(every_s):
    seeded = random.Random(every_s)
    times = list(accumulate(every_s * seeded.choice((0, 1, 1, 1.3)) for _ in range(3000)))
    values = [(n % 900 * 4 + seeded.randrange(300)) << 20 for n in range(3000)]
    single, many = ([Trend(), LifeCurve(), WindowPeak(300, 10)] for _ in range(2))

    for first, end in pairwise([0, *sorted(seeded.sample(range(1, 3000), 80)), 3000]):
        for at, value in zip(times[first:end], values[first:end], strict=True):
            single[0].observe(at, value, value)
            single[1].observe(at, value, value)
            single[2].observe(at, value)
        for track in many:
            track.observe_many(times[first:end], values[first:end])
        assert many == single


@pytest.mark.parametrize(("rising", "edge"), [(_rising_peaks, max), (_rising_floors, min)])
def test_the_test_of_thirds_counts_them_and_rules_out_no_width_that_could_rise(rising, edge):
    seeded, could_rise = random.Random(1), 0
    for _ in range(10_000):
        slope = seeded.choice((0, 1, 2))
        values = [slope * n + seeded.randrange(20) for n in range(seeded.choice((18, 23, 24, 29, 30)))]
        first, middle, last = edge(values[-18:-12]), edge(values[-12:-6]), edge(values[-6:])

        count, widths = rising(values)

        assert count == (last > middle) + (last > middle > first)
        assert all(6 * width <= len(values) for width in widths)
        for width in [width for width in (3, 4, 5) if count == 2 and 6 * width <= len(values)]:
            blocks = [edge(values[-ago * width :][:width]) for ago in range(6, 0, -1)]
            if blocks[5] > blocks[4] and all(blocks[a] <= blocks[b] for a in range(4) for b in range(a + 2, 6)):
                could_rise += 1
                assert width in widths
    assert could_rise > 1000
