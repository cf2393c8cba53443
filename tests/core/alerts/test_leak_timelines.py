import math
import random

import msgspec
import pytest

from gpuroom_core.alerts.thresholds import AlertPolicy, Thresholds
from gpuroom_core.tracking.trend import Trend
from gpuroom_core.units import DAY_S, GIB, HOUR_S, MIB, MINUTE_S
from support.timeline import Job, Timeline, words


def leaking(full_after_s, from_mib=8_000):
    return lambda age_s: from_mib + (24_000 - from_mib) * age_s / full_after_s


def assert_predicted(timeline, end_s, error=0.15):
    """Check for one alert that leaves a quarter of the time, predicts the OOM about right, and lasts to the end."""
    first = timeline.changes_of("leak")[0]
    assert first.at_s < 0.75 * end_s
    assert first.finding.oom_in_s == pytest.approx(end_s - first.at_s, rel=error)
    assert timeline.severities("leak") in (["warning"], ["warning", "critical"], ["critical"])
    return first


@pytest.mark.parametrize("lists", [True, False])
@pytest.mark.parametrize(("end_s", "step_s"), [(5 * MINUTE_S, 1), (HOUR_S, 5), (3 * DAY_S, 120)])
def test_a_leak_is_predicted_at_any_rate(end_s, step_s, lists):
    first = assert_predicted(Timeline(Job(leaking(end_s)), lists=lists).run(end_s, step_s), end_s)

    assert first.finding.pid == (100 if lists else None)


def test_the_message_says_who_how_fast_how_long_and_what_to_do():
    finding = Timeline(Job(leaking(HOUR_S))).run(HOUR_S / 2).changes_of("leak")[0].finding

    assert "python (PID 100, user trainer)" in words(finding).summary
    assert "267 MiB/min" in words(finding).summary
    assert f"full in about {finding.oom_in_s / 60:.0f} min" in words(finding).summary
    assert "checkpoint" in words(finding).action


def test_a_five_minute_leak_in_a_settled_job_is_sent_at_once():
    late = Job(lambda age_s: leaking(300)(max(0, age_s - 900)))

    (change,) = Timeline(late).run(1_200).changes_of("leak")

    assert change.severity == "critical" and change.at_s < 900 + 0.75 * 300


def test_a_leak_turns_critical_in_its_last_ten_minutes():
    warning, critical = Timeline(Job(leaking(HOUR_S))).run(HOUR_S).changes_of("leak")

    assert (warning.severity, critical.severity) == ("warning", "critical")
    assert critical.at_s == pytest.approx(50 * MINUTE_S, abs=60)


def test_a_leak_under_wide_swings_is_predicted_from_its_peaks():
    peaks = leaking(2 * HOUR_S, 12_000)
    swinging = Job(lambda age_s: peaks(age_s) - (0 if age_s % 45 < 10 else 9_000))

    assert_predicted(Timeline(swinging).run(2 * HOUR_S), 2 * HOUR_S)


def test_a_floor_that_rises_under_level_peaks_is_a_leak():
    floor = leaking(2 * HOUR_S, 2_000)
    swinging = Job(lambda age_s: max(floor(age_s), 20_000 if age_s % 45 < 10 else 0))

    assert Timeline(swinging).run(1.5 * HOUR_S).severities("leak") == ["warning"]


@pytest.mark.parametrize("epoch_s", [100, 420, 1500])
def test_a_step_per_epoch_is_a_leak(epoch_s):
    stepping = Job(lambda age_s: 8_000 + 1_600 * (age_s // epoch_s))

    assert_predicted(Timeline(stepping).run(10 * epoch_s, 10), 10 * epoch_s, error=0.3)


@pytest.mark.parametrize(
    "mib",
    [
        pytest.param(lambda age_s: min(21_000, 500 + 200 * age_s), id="loading"),
        pytest.param(lambda age_s: 20_000 - 15_000 * math.exp(-age_s / 400), id="warm-up that slows"),
        pytest.param(lambda age_s: min(9_000, 4_000 + 16 * age_s), id="straight warm-up"),
        pytest.param(lambda age_s: 8_000 + 1_500 * int(math.log2(1 + age_s / 20)), id="allocator staircase"),
        pytest.param(lambda age_s: 8_000 if age_s < 1_800 else 20_000, id="one step"),
        pytest.param(lambda age_s: 14_000 + 7_000 * math.sin(age_s / 10), id="swings"),
    ],
)
def test_healthy_curves_are_no_leak_and_end_with_no_growth(mib):
    timeline = Timeline(Job(mib)).run(2 * HOUR_S, 10)

    assert timeline.changes_of("leak") == []
    assert timeline.process().growth is None


def test_random_swings_near_the_limit_are_no_leak():
    rng = random.Random(1)

    assert Timeline(Job(lambda age_s: rng.uniform(8_000, 23_000))).run(6 * HOUR_S, 10).changes_of("leak") == []


def test_a_sawtooth_stops_alerting_after_two_cycles():
    timeline = Timeline(Job(lambda age_s: 6_000 + 15_000 * (age_s % 900) / 900)).run(3 * HOUR_S, 10)

    assert [change for change in timeline.sent() if change.at_s > 3 * 900] == []


def test_a_new_neighbour_causes_no_leak_alert():
    for lists in (True, False):
        timeline = Timeline(Job(lambda _: 9_000), Job(lambda _: 11_000, start_s=900, pid=200), lists=lists)

        assert timeline.run(HOUR_S, 10).changes_of("leak") == []


def test_a_new_neighbour_shortens_the_time_left_and_is_notified_too():
    timeline = Timeline(Job(leaking(4 * HOUR_S)), Job(lambda _: 11_000, start_s=1_800, pid=200, user="tuner"))

    (change,) = timeline.run(2_000).changes_of("leak")

    assert (change.at_s, change.finding.pid, change.finding.users) == (1_800, 100, ("trainer", "tuner"))
    assert change.finding.oom_in_s == pytest.approx(2_700, rel=0.05)


def test_a_slow_rise_far_from_the_limit_is_reported_without_an_alert():
    timeline = Timeline(Job(leaking(DAY_S))).run(HOUR_S, 10)

    assert timeline.changes_of("leak") == []
    assert timeline.process().growth.bytes_per_s == pytest.approx(16_000 * MIB / DAY_S, rel=0.02)
    assert timeline.process().growth.seen_s >= HOUR_S / 2


def test_no_alert_comes_before_the_horizon():
    policy = AlertPolicy(Thresholds(leak_horizon_s=15 * MINUTE_S))

    first = Timeline(Job(leaking(HOUR_S)), policy=policy).run(HOUR_S).changes_of("leak")[0]

    assert first.at_s == pytest.approx(45 * MINUTE_S, abs=60)


def test_the_alert_ends_once_when_the_rise_does():
    levelling = Job(lambda age_s: leaking(HOUR_S)(min(age_s, 1_800)))

    assert Timeline(levelling).run(2 * HOUR_S, 10).severities("leak") == ["warning", None]


def test_the_alert_ends_with_its_process():
    assert Timeline(Job(leaking(HOUR_S), end_s=1_800)).run(1_900).changes_of("leak")[-1].at_s == 1_800


def test_the_state_stays_small_for_a_month_and_survives_saving():
    trend, sizes = Trend(), []
    for at in range(0, 30 * DAY_S, 60):
        trend.observe(at, GIB + 5_000 * at, 2 * GIB + 5_000 * at)
        if at % DAY_S == 0:
            sizes.append(len(msgspec.msgpack.encode(trend)))

    restored = msgspec.msgpack.decode(msgspec.msgpack.encode(trend), type=Trend)

    assert max(sizes) < 8_000
    assert restored.growth(at, 80 * GIB) == trend.growth(at, 80 * GIB)
    assert restored.growth(at, 80 * GIB).bytes_per_s == pytest.approx(5_000, rel=0.01)
