"""The share of time that the sampler spends in the driver, on a clock that the test moves."""

import pytest

from gpuroom_agent.sampler.time_budget import TimeBudget


def play(list_s, reads_s, seconds=300):
    """A sampler that always wants an urgent list. Returns its share of time in the driver, and when it listed."""
    budget, now, inside_s, listed_at = TimeBudget(0), 0.0, 0.0, []
    while now < seconds:
        budget.note_memory_reads(reads_s)
        budget.adjust()
        tick_ends_at, now, inside_s = now + budget.sample_every_s, now + reads_s, inside_s + reads_s
        while now < tick_ends_at and budget.allows(now, urgent=True):
            listed_at.append(now)
            budget.spend(list_s, on_list=True)
            now, inside_s = now + list_s, inside_s + list_s
        now = max(now, tick_ends_at)
    return inside_s / now, listed_at


@pytest.mark.parametrize("reads_s", [0.0001, 0.004, 0.03])
@pytest.mark.parametrize("list_s", [0.0045, 0.055, 0.3])
def test_at_most_a_tenth_of_the_time_is_spent_in_the_driver(list_s, reads_s):
    share, _ = play(list_s, reads_s)
    assert 0.05 < share < 0.09


def test_with_a_very_slow_driver_lists_are_still_read():
    _, listed_at = play(5, 0.0001)
    assert len(listed_at) >= 300 // (15 + 5)


def test_one_stall_delays_the_next_list_only_briefly():
    budget = TimeBudget(0)
    budget.spend(5, on_list=True)
    assert (budget.allows(0.1, urgent=True), budget.longest_gap_s()) == (True, 0.1)


def test_routine_lists_leave_credit_for_an_urgent_one():
    budget = TimeBudget(0)
    while budget.allows(0, urgent=False):
        budget.spend(0.0045, on_list=True)
    assert budget.allows(0, urgent=True)
