import math
import random

import pytest

from gpuroom_core.tracking.events import ProcessList
from gpuroom_core.units import HOUR_S, MINUTE_S
from support.timeline import EPOCH, Job, Timeline


def share(percent):
    return 240 * percent


def stepping(*levels):
    """From pairs of (from which age, what percent of the card)."""
    return lambda age_s: share([percent for from_s, percent in levels if from_s <= age_s][-1])


def test_a_hundred_preallocating_starts_send_nothing():
    rng = random.Random(1)
    for start in range(100):
        load_s, weights, pool = rng.uniform(5, 150), rng.uniform(15, 70), rng.uniform(90.5, 95)
        pool_at_s = load_s + rng.uniform(5, 90)

        def mib(age_s, load_s=load_s, weights=weights, pool=pool, pool_at_s=pool_at_s):
            return share(pool if age_s > pool_at_s else weights * min(1, age_s / load_s))

        desktop = Job(lambda _: 200, pid=9, user="gdm")
        server = Job(mib, start_s=400, end_s=1_300, listed=start % 3 > 0)
        timeline = Timeline(desktop, server, lists=start % 4 > 0).run(399, 50).run(700, 2.5, list_every=2)

        assert timeline.run(1_400, 20).sent() == []
        assert timeline.severities("near_oom")[0] == "info"


def test_wide_swings_are_one_steady_alert_and_no_leak():
    timeline = Timeline(Job(lambda age_s: 7_750 + 3_750 * math.sin(age_s / 20)), total_mib=12_000).run(3 * HOUR_S)

    assert timeline.severities("near_oom") == ["info", "warning"]
    assert timeline.told("leak") == []


def test_a_late_rise_is_a_warning_until_ten_flat_minutes_have_passed():
    warning, info = Timeline(Job(stepping((0, 60), (900, 93)))).run(HOUR_S).told("near_oom")

    assert (warning.severity, warning.at_s) == ("warning", 900)
    assert (info.severity, info.at_s) == ("info", 900 + 10 * MINUTE_S)


def test_a_start_at_97_percent_is_a_warning_until_it_has_settled():
    assert Timeline(Job(stepping((0, 98)))).run(HOUR_S).severities("near_oom") == ["warning", "info"]


def test_moving_at_97_percent_is_critical():
    assert Timeline(Job(stepping((0, 60), (900, 98)))).run(1_000).severities("near_oom") == ["critical"]


@pytest.mark.parametrize(("percent", "severity"), [(42, "warning"), (48, "critical")])
def test_a_shared_gpu_stays_severe_however_flat_and_both_owners_are_told(percent, severity):
    timeline = Timeline(Job(stepping((0, 50))), Job(stepping((0, percent)), pid=200, user="tuner")).run(HOUR_S, 20)

    assert timeline.severities("near_oom") == [severity]
    assert timeline.told("near_oom")[0].finding.users == ("trainer", "tuner")


def test_it_fires_at_90_percent_and_resolves_only_below_85():
    timeline = Timeline(Job(stepping((0, 89), (600, 91), (700, 86), (2_400, 84)))).run(HOUR_S)

    first, *_, last = timeline.told("near_oom")

    assert timeline.severities("near_oom") == ["warning", "info", None]
    assert first.at_s == 600
    assert 2_400 + 5 * MINUTE_S <= last.at_s <= 2_400 + 7 * MINUTE_S


@pytest.mark.parametrize("lists", [True, False])
def test_it_resolves_at_once_when_the_job_ends(lists):
    last = Timeline(Job(stepping((0, 93)), end_s=600), lists=lists).run(700).told("near_oom")[-1]

    assert (last.severity, last.at_s) == (None, 600)


def test_a_gpu_that_cannot_be_read_resolves_nothing():
    timeline = Timeline(Job(stepping((0, 93)))).run(60)
    timeline.lose_gpu(0)

    assert timeline.run(HOUR_S, 60).severities("near_oom") == ["info"]


def test_a_climb_too_fast_for_the_forecast_has_its_time_left():
    climbing = Job(lambda age_s: share(50 + max(0, age_s - 600) / 2))

    change = Timeline(climbing).run(590).run(690, 1).told("near_oom")[0]

    assert change.finding.oom_in_s == pytest.approx(700 - change.at_s, rel=0.1)
    assert "will be full in about 20 s" in change.finding.summary


def test_one_jump_has_no_time_left():
    assert Timeline(Job(stepping((0, 60), (900, 93)))).run(910, 2).told("near_oom")[0].finding.oom_in_s is None


def test_an_owner_who_is_overtaken_stays_the_owner_with_her_own_process():
    owner, sharer = Job(stepping((0, 45)), user="owner"), Job(stepping((0, 44.9), (60, 48)), pid=200, user="sharer")
    third = Job(stepping((0, 2)), pid=300, user="sharer")
    timeline = Timeline(owner, sharer, third).run(120)

    (alert,) = timeline.firing.values()
    assert (len(timeline.changes), alert.finding.user, alert.finding.pid) == (1, "owner", 100)


def test_a_list_that_cannot_be_read_changes_neither_the_owner_nor_who_is_told():
    timeline = Timeline(Job(stepping((0, 50)), user="owner"), Job(stepping((0, 42)), pid=200, user="sharer")).run(60)
    timeline.send(ProcessList(EPOCH + 60, 0, timeline.gpus[0].used_bytes, None))
    timeline.lists = False

    (alert,) = timeline.run(90).firing.values()
    assert timeline.gpus[0].processes is None
    assert (alert.finding.user, alert.finding.pid, alert.finding.users) == ("owner", 100, ("owner", "sharer"))
