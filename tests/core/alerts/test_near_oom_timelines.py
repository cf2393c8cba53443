import math
import random

import pytest

from gpuroom_core.tracking.events import ProcessList
from gpuroom_core.units import HOUR_S, MINUTE_S
from support.timeline import EPOCH, Job, Timeline, words


def percent_to_mib(percent):
    return 240 * percent


def stepping(*levels):
    """Each level is a pair: the age in seconds at which it starts, and the percent of the GPU's memory."""
    return lambda age_s: percent_to_mib([percent for from_s, percent in levels if from_s <= age_s][-1])


def test_a_hundred_preallocating_starts_send_nothing():
    rng = random.Random(1)
    for start in range(100):
        load_s, weights, pool = rng.uniform(5, 150), rng.uniform(15, 70), rng.uniform(90.5, 95)
        pool_at_s = load_s + rng.uniform(5, 90)

        def mib(age_s, load_s=load_s, weights=weights, pool=pool, pool_at_s=pool_at_s):
            return percent_to_mib(pool if age_s > pool_at_s else weights * min(1, age_s / load_s))

        desktop = Job(lambda _: 200, pid=9, user="gdm")
        server = Job(mib, start_s=400, end_s=1_300, listed=start % 3 > 0)
        timeline = Timeline(desktop, server, lists=start % 4 > 0).run(399, 50).run(700, 2.5, list_every=2)

        assert timeline.run(1_400, 20).sent() == []
        assert timeline.severities("near_oom")[0] == "info"


def test_wide_swings_are_one_steady_alert_and_no_leak():
    timeline = Timeline(Job(lambda age_s: 7_750 + 3_750 * math.sin(age_s / 20)), total_mib=12_000).run(3 * HOUR_S)

    assert timeline.severities("near_oom") == ["info", "warning"]
    assert timeline.changes_of("leak") == []


def test_a_late_rise_is_a_warning_until_ten_flat_minutes_have_passed():
    warning, info = Timeline(Job(stepping((0, 60), (900, 93)))).run(HOUR_S).changes_of("near_oom")

    assert (warning.severity, warning.at_s) == ("warning", 900)
    assert (info.severity, info.at_s) == ("info", 900 + 10 * MINUTE_S)


def test_a_start_at_97_percent_is_a_warning_until_it_has_settled():
    assert Timeline(Job(stepping((0, 98)))).run(HOUR_S).severities("near_oom") == ["warning", "info"]


def test_a_rise_above_97_percent_is_critical():
    assert Timeline(Job(stepping((0, 60), (900, 98)))).run(1_000).severities("near_oom") == ["critical"]


@pytest.mark.parametrize(("percent", "severity"), [(42, "warning"), (48, "critical")])
def test_a_shared_gpu_stays_severe_when_flat_and_both_users_are_notified(percent, severity):
    timeline = Timeline(Job(stepping((0, 50))), Job(stepping((0, percent)), pid=200, user="tuner")).run(HOUR_S, 20)

    assert timeline.severities("near_oom") == [severity]
    assert timeline.changes_of("near_oom")[0].finding.users == ("trainer", "tuner")


def test_it_fires_at_90_percent_and_resolves_only_below_85():
    timeline = Timeline(Job(stepping((0, 89), (600, 91), (700, 86), (2_400, 84)))).run(HOUR_S)

    first, *_, last = timeline.changes_of("near_oom")

    assert timeline.severities("near_oom") == ["warning", "info", None]
    assert first.at_s == 600
    assert 2_400 + 5 * MINUTE_S <= last.at_s <= 2_400 + 7 * MINUTE_S


@pytest.mark.parametrize("lists", [True, False])
def test_it_resolves_at_once_when_the_job_ends(lists):
    last = Timeline(Job(stepping((0, 93)), end_s=600), lists=lists).run(700).changes_of("near_oom")[-1]

    assert (last.severity, last.at_s) == (None, 600)


def test_a_gpu_that_cannot_be_read_resolves_nothing():
    timeline = Timeline(Job(stepping((0, 93)))).run(60)
    timeline.lose_gpu(0)

    assert timeline.run(HOUR_S, 60).severities("near_oom") == ["info"]


def test_a_rise_too_fast_for_the_trend_still_gives_a_time_to_oom():
    climbing = Job(lambda age_s: percent_to_mib(50 + max(0, age_s - 600) / 2))

    change = Timeline(climbing).run(590).run(690, 1).changes_of("near_oom")[0]

    assert change.finding.oom_in_s == pytest.approx(700 - change.at_s, rel=0.1)
    assert "will be full in about 20 s" in words(change.finding).summary


def test_a_single_jump_gives_no_time_to_oom():
    assert Timeline(Job(stepping((0, 60), (900, 93)))).run(910, 2).changes_of("near_oom")[0].finding.oom_in_s is None


def test_the_alert_keeps_its_user_and_pid_when_another_process_becomes_larger():
    owner, sharer = Job(stepping((0, 45)), user="owner"), Job(stepping((0, 44.9), (60, 48)), pid=200, user="sharer")
    third = Job(stepping((0, 2)), pid=300, user="sharer")
    timeline = Timeline(owner, sharer, third).run(120)

    (alert,) = timeline.firing.values()
    assert (len(timeline.changes), alert.finding.user, alert.finding.pid) == (1, "owner", 100)


def test_a_missing_process_list_does_not_change_the_alerts_users():
    timeline = Timeline(Job(stepping((0, 50)), user="owner"), Job(stepping((0, 42)), pid=200, user="sharer")).run(60)
    timeline.send(ProcessList(EPOCH + 60, 0, timeline.gpus[0].used_bytes, None))
    timeline.lists = False

    (alert,) = timeline.run(90).firing.values()
    assert timeline.gpus[0].processes is None
    assert (alert.finding.user, alert.finding.pid, alert.finding.users) == ("owner", 100, ("owner", "sharer"))
