import pytest

from gpuroom_core.postmortem.failure_log import read_failure
from gpuroom_core.postmortem.verdict import explain
from gpuroom_core.units import GIB, MIB
from gpuroom_core.wire.report import ClaimAtEnd, Identity, Overrun
from gpuroom_core.wire.run_facts import RunFacts
from support.timeline import Job, Timeline

NAMED = "The job of python (PID 20, user gil) held 12.5 GiB on GPU 0, although its claim was only 8.0 GiB."


def oom(requested_gib):
    return read_failure(
        [
            f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {requested_gib:.2f} GiB. GPU 0 has a total "
            "capacity of 24.00 GiB of which 9.00 GiB is free. Including non-PyTorch memory, this process has 2.50 GiB "
            "memory in use."
        ]
    )


def why(status, failure=None, *, room_gib=11.5, other_claim_gib=8, other_gib=12.5, facts=None):
    """The job has claimed 14 GiB, and holds 2.5 GiB."""
    own = Job(lambda _: 2_560, end_s=40, identity={"claim_id": "own"})
    other = Job(lambda _: other_gib * 1_024, start_s=20, pid=20, user="gil", identity={"claim_id": "other"})
    (ending,) = Timeline(own, other, total_mib=24_576).run(45, 1).endings
    overrun = Overrun(Identity(20, "gil", "python"), other_claim_gib * GIB, round(other_gib * GIB))
    overruns = [overrun] if other_gib > other_claim_gib else []
    ending.claim = ClaimAtEnd("0", 14 * GIB, 2_560 * MIB, round(room_gib * GIB), overruns)
    return explain(ending, status, failure, facts=facts)


@pytest.mark.parametrize(
    ("status", "failure", "confidence"), [(1, oom(11), "high"), (None, oom(11), "high"), (1, None, "low")]
)
def test_a_job_within_its_claim_is_told_who_took_its_room(status, failure, confidence):
    found = why(status, failure)

    assert (found.verdict, found.cause, found.confidence) == ("neighbour", "claim_taken", confidence)
    assert f"{NAMED} This job had claimed 14.0 GiB there, but others left it only 11.5 GiB." in found.summary
    assert ("same request" in found.suggestions[0], "--limit" in found.suggestions[1]) == (True, True)
    assert "gpuroom run" not in " ".join(found.suggestions)


def test_with_no_exit_status_the_job_may_have_ended_normally():
    found = why(None)
    assert (found.cause, found.summary.startswith("It may have ended normally.")) == ("claim_taken", True)


@pytest.mark.parametrize(
    ("status", "log", "cause"),
    [
        (0, "", "finished"),
        (143, "", "stopped"),
        (137, "", "killed"),
        (1, 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nKeyError: 3', "other_error"),
    ],
)
def test_a_known_other_end_is_not_blamed_on_the_neighbour(status, log, cause):
    found = why(status, read_failure(log.splitlines()))
    assert (found.cause, NAMED in found.summary, NAMED in found.evidence) == (cause, False, True)


def test_a_job_that_asked_for_more_than_its_own_claim_is_told_so():
    found = why(1, oom(18))
    assert found.cause != "claim_taken"
    assert "It needed at least 20.5 GiB on GPU 0, but had claimed only 14.0 GiB." in found.evidence
    assert "gpuroom run" not in " ".join(found.suggestions)


@pytest.mark.parametrize("room_gib", [15.0, 3.0], ids=["it had its room", "unclaimed use took most of it"])
def test_a_small_excess_that_is_not_the_cause_is_named_but_not_blamed(room_gib):
    found = why(1, room_gib=room_gib, other_gib=9)
    assert (found.verdict, "its claim was only 8.0 GiB" in found.summary) == ("unknown", True)


def test_a_neighbour_on_the_wrong_gpu_is_named_as_that():
    found = why(1, oom(11), other_claim_gib=0)
    assert (found.cause, "although it was given another GPU" in found.summary) == ("claim_taken", True)


def test_a_squeezed_job_is_not_told_to_ask_for_less_than_it_had_claimed():
    found = why(1, oom(9.5), other_claim_gib=13)
    assert (found.verdict, found.suggestions[0].startswith("Run it again with `--mem 14G --wait`")) == (
        "neighbour",
        True,
    )


def test_a_job_that_the_signal_ended_is_told_who_filled_the_gpu():
    found = why(138, facts=RunFacts(sent_signal="SIGUSR1"))
    assert (found.cause, NAMED in found.summary, "--limit" in found.suggestions[-1]) == ("signalled", True, True)


def test_a_job_that_was_never_seen_on_its_second_gpu_is_explained_by_that_one():
    overrun = Overrun(Identity(20, "gil", "python"), 8 * GIB, 20 * GIB)
    claims = [ClaimAtEnd("2", 14 * GIB, 3 * GIB, 24 * GIB), ClaimAtEnd("3", 14 * GIB, 0, 4 * GIB, [overrun])]
    found = explain(None, 1, facts=RunFacts(claims=claims))
    assert (found.cause, "held 20.0 GiB on GPU 3" in found.summary) == ("claim_taken", True)
