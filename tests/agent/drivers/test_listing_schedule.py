"""When a GPU's processes are listed."""

import pytest

from gpuroom_agent.sampler.listing_schedule import ListingSchedule
from gpuroom_core.units import GIB, MIB


def listed_at(used_bytes_at, *, follows_changes, sees_pids=False, seconds=11):
    schedule, times = ListingSchedule(lambda pid: sees_pids), []
    schedule.follows_changes = follows_changes
    for tick in range(10 * seconds):
        now = tick / 10
        schedule.memory_changed(used_bytes_at(tick))
        if schedule.urgent or (tick % 10 == 0 and schedule.is_due(now)):
            schedule.listed(now, used_bytes_at(tick), {100})
            times.append(now)
    return times


@pytest.mark.parametrize(("follows_changes", "expected"), [(True, list(range(11))), (False, [0, 5, 10])])
def test_swings_on_a_gpu_that_the_job_was_not_given_lead_to_no_more_lists(follows_changes, expected):
    assert listed_at(lambda tick: (8 - tick % 2) * GIB, follows_changes=follows_changes) == expected


@pytest.mark.parametrize(("sees_pids", "lists"), [(True, 10), (False, 20)])
def test_memory_that_never_rests_is_listed_less_often_if_an_exit_would_be_noticed(sees_pids, lists):
    times = listed_at(lambda tick: (8 - tick % 2) * GIB, follows_changes=True, sees_pids=sees_pids, seconds=40)
    assert len([at for at in times if at >= 20]) == lists


def test_a_job_that_opens_such_a_gpu_is_still_seen_at_once():
    assert listed_at(lambda tick: (8 if tick < 20 else 9) * GIB, follows_changes=False) == [0, 2, 7]


@pytest.mark.parametrize("mib_per_s", [100, 500, 1000, 5000])
def test_a_steady_rise_is_listed_at_most_once_a_second(mib_per_s):
    times = listed_at(lambda tick: GIB + tick * mib_per_s * MIB // 10, follows_changes=True)
    assert 4 <= len([at for at in times if at > 2]) <= 9


@pytest.mark.parametrize("mib_per_s", [0, 500])
def test_a_spike_is_listed_at_once_even_during_a_steady_rise(mib_per_s):
    times = listed_at(lambda tick: GIB + tick * mib_per_s * MIB // 10 + (tick == 75) * 4 * GIB, follows_changes=True)
    assert 7.5 in times


@pytest.mark.parametrize(
    ("visible", "exits", "is_due"), [(True, True, True), (True, False, False), (False, True, False)]
)
def test_a_fall_in_memory_is_listed_at_once_only_if_a_process_has_exited(visible, exits, is_due):
    pids = {100} if visible else set()
    schedule = ListingSchedule(pids.__contains__)
    schedule.listed(0.0, 8 * GIB, {100})
    schedule.memory_changed(0)
    schedule.check_for_exit()
    assert not schedule.urgent
    if exits:
        pids.clear()
    schedule.check_for_exit()
    assert schedule.urgent == is_due


@pytest.mark.parametrize(("gib", "is_news"), [(8, False), (9, True)])
def test_a_return_to_a_recent_high_is_listed_at_once_but_only_a_new_high_is_sent_at_once(gib, is_news):
    schedule = ListingSchedule()
    schedule.listed(0.0, 8 * GIB, {100})
    schedule.listed(31.0, 4 * GIB, {100})
    schedule.memory_changed(gib * GIB)
    assert (schedule.urgent, schedule.is_news) == (True, is_news)
