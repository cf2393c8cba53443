"""Whether `run --retry` starts a job again, and with how much room."""

import pytest

from gpuroom_core.placement.sizing import advise_size
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.retry import Retry, Room, decide_retry
from gpuroom_core.units import GIB
from gpuroom_core.wire.failure import Failure
from gpuroom_core.wire.run_facts import RunFacts

MET_LIMIT = RunFacts(limit_bytes=8 * GIB, met_limit=True)


def oom(requested_gib, *, own_gib, others_gib, cap_gib=None):
    return Failure(
        "gpu_oom",
        "PyTorch",
        "CUDA out of memory.",
        requested_bytes=requested_gib * GIB,
        total_bytes=24 * GIB,
        free_bytes=(24 - own_gib - others_gib) * GIB,
        own_bytes=own_gib * GIB,
        others_bytes=others_gib * GIB,
        limit_bytes=cap_gib and cap_gib * GIB,
    )


def decide(failure, cause, *, status=1, confidence="high", facts=None, asked_gib=8, largest_gib=24):
    room = Room(asked_gib * GIB, 24 * GIB, largest_gib * GIB)
    decision = decide_retry(Case.of(None, status, failure, facts=facts), cause, confidence, None, room)
    if isinstance(decision, Retry):
        return decision.reason, decision.size_bytes / GIB if decision.size_bytes else "whole GPU"
    return decision


def test_a_job_that_met_its_limit_gets_at_least_what_it_has_shown_that_it_needs():
    def after(requested_gib):
        return decide(oom(requested_gib, own_gib=7, others_gib=0, cap_gib=7), "own_limit", facts=MET_LIMIT)

    assert [after(gib) for gib in (1, 10, 16, 18)] == [
        ("met_limit", 14),
        ("met_limit", 19),
        ("met_limit", "whole GPU"),
        "too_big",
    ]


def test_a_job_whose_room_was_taken_asks_for_the_same_again():
    assert decide(oom(2, own_gib=3, others_gib=20), "squeezed") == ("room_taken", 8)


def test_a_job_that_outgrew_its_request_beside_others_asks_for_more():
    assert decide(oom(2, own_gib=9, others_gib=14), "crowded") == ("asked_too_little", 14)


def test_an_error_without_figures_does_not_show_that_the_request_was_enough():
    failure = Failure("gpu_oom", "CUDA", "CUDA error: out of memory")

    assert decide(failure, "did_not_fit", confidence="low") == ("asked_too_little", 14)


def test_a_job_that_had_the_gpu_to_itself_is_helped_only_by_a_larger_one():
    failure = oom(2, own_gib=23, others_gib=0)

    assert decide(failure, "too_big") == "too_big"
    assert decide(failure, "too_big", largest_gib=80) == ("gpu_too_small", 28)


@pytest.mark.parametrize(
    ("cause", "status", "refusal"),
    [
        ("leak", 1, "leak"),
        ("crowded", 0, "status_zero"),
        ("crowded", 130, "stopped"),
        ("crowded", 143, "stopped"),
        ("crowded", 137, "stopped"),
        ("gpu_not_given", 1, "not_memory"),
        ("other_error", 1, "not_memory"),
        ("host_ram", 1, "not_memory"),
        ("error_not_seen", 1, "not_certain"),
    ],
)
def test_more_room_would_not_help(cause, status, refusal):
    assert decide(oom(2, own_gib=9, others_gib=14), cause, status=status) == refusal


def test_neither_a_guess_nor_a_cap_of_the_job_s_own_leads_to_another_attempt():
    assert decide(None, "squeezed", confidence="low") == "not_certain"
    assert decide(oom(2, own_gib=3, others_gib=0, cap_gib=4), "own_limit") == "own_cap"


@pytest.mark.parametrize(
    ("peak_gib", "advice"),
    [
        (20, "Next time ask for --mem 22G."),
        (0.68, "Next time ask for --mem 1G."),
        (21.1, "Next time ask for --mem 23.75G."),
        (22.5, "Next time ask for a whole GPU, with --exclusive."),
        (24.5, "As it is, the job needs a larger GPU."),
    ],
)
def test_the_advice_names_no_size_that_the_gpu_would_refuse(peak_gib, advice):
    assert advise_size(int(peak_gib * GIB), 24 * GIB, is_lower_bound=False) == advice
