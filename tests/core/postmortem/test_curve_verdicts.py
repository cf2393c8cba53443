"""Verdicts from the driver's recording alone, as for a job that has no probe."""

import pytest

from gpuroom.terminal.charts import plot
from gpuroom_core.postmortem.failure_log import read_failure
from gpuroom_core.postmortem.verdict import explain
from gpuroom_core.units import MIB
from gpuroom_core.wire.run_facts import RunFacts
from support.timeline import Job, Timeline

OOM = read_failure(["RuntimeError: CUDA error: out of memory"])


def neighbour(mib, **times):
    return Job(lambda _: mib, pid=200, user="tuner", **times)


def ending_of(timeline, pid=100):
    return next(ending for ending in timeline.endings if ending.process.identity.pid == pid)


def play(job, *others, pid=100):
    return ending_of(Timeline(job, *others).run(job.end_s + 2, 0.5), pid)


@pytest.mark.parametrize("life_s", [20, 60, 165, 200, 900])
@pytest.mark.parametrize("others_mib", [0, 6000])
def test_a_straight_rise_to_a_full_gpu_is_a_leak_at_any_age(life_s, others_mib):
    rising = Job(lambda age_s: 2048 + (21_900 - others_mib) * age_s / life_s, start_s=30, end_s=30 + life_s)

    found = explain(play(rising, neighbour(others_mib)), 1, OOM)

    assert found.verdict == "leak"
    assert any("rose by" in line or "rising by" in line for line in found.evidence)


@pytest.mark.parametrize("level_s", [15, 55, 170, 900])
def test_a_burst_after_a_level_run_is_a_spike_at_any_age(level_s):
    bursting = Job(lambda age_s: 9000 if age_s < level_s else 23_800, end_s=level_s + 2)

    assert explain(play(bursting), 1, OOM).verdict == "spike"


def test_a_job_that_fills_the_gpu_in_its_first_step_is_too_big():
    loading = Job(lambda age_s: 400 if age_s < 40 else 12_000 if age_s < 44 else 23_800, end_s=46)

    assert explain(play(loading), 1, OOM).verdict == "too_big"


@pytest.mark.parametrize("failure", [None, OOM])
def test_a_neighbour_that_left_just_before_the_end_is_named(failure):
    ending = play(Job(lambda _: 10_000, end_s=226), neighbour(13_900, start_s=210, end_s=222))

    found = explain(ending, 1, failure)

    assert (found.verdict, "PID 200" in " ".join(found.evidence)) == ("neighbour", True)
    assert [other.left_ago_s for other in ending.recording.neighbours] == [4]


def test_a_neighbour_that_left_long_before_is_listed_but_not_blamed():
    ending = play(Job(lambda _: 10_000, end_s=251), neighbour(13_900, start_s=210, end_s=222))

    assert [other.left_ago_s for other in ending.recording.neighbours] == [29]
    assert explain(ending, 1).verdict == "unknown"


def test_a_newcomer_that_got_its_memory_does_not_blame_the_older_job():
    ending = play(Job(lambda _: 10_000, end_s=226), neighbour(13_900, start_s=210, end_s=222), pid=200)

    assert explain(ending).verdict == "unknown"


def test_a_neighbour_that_was_there_first_holds_nothing_new():
    found = explain(play(Job(lambda _: 4000, start_s=13, end_s=21), neighbour(19_900, start_s=5)), 1, OOM)

    assert found.verdict == "neighbour"
    assert found.evidence[-1].startswith("Others held 19.4 GiB, above all")


@pytest.mark.parametrize("failure", [None, OOM])
@pytest.mark.parametrize(("gpus", "verdict"), [(4, "wrong_gpu"), (1, "too_big")])
def test_the_jobs_own_ranks_are_not_neighbours(failure, gpus, verdict):
    ranks = [Job(lambda _, mib=mib: mib, end_s=4, pid=100 + rank) for rank, mib in enumerate((9000, 5000, 5000, 4900))]
    timeline = Timeline(*ranks, gpus=gpus).run(3.5, 0.5)
    given, ending = timeline.gpus, ending_of(timeline.run(6, 0.5))
    for identity in (ending.process.identity, *(other.identity for other in ending.recording.neighbours)):
        identity.claim_id = "one claim"

    found = explain(ending, 1, failure, facts=RunFacts(gpus=given))

    assert (found.verdict, "Start it with" in " ".join(found.suggestions)) == (verdict, False)


@pytest.mark.parametrize(("ranks", "verdict"), [((0, 1), "wrong_gpu"), ((None, None), "neighbour")])
def test_without_a_claim_only_ranks_are_one_job(ranks, verdict):
    ending = play(Job(lambda _: 11_900, start_s=3, end_s=8), Job(lambda _: 12_000, pid=200))
    for identity, rank in zip((ending.process.identity, ending.recording.neighbours[0].identity), ranks, strict=True):
        identity.ancestors, identity.local_rank = (50,), rank

    assert explain(ending, 1, OOM).verdict == verdict


def test_a_job_that_ended_before_this_one_began_did_not_fill_its_gpu():
    ending = play(Job(lambda _: 3000, start_s=12, end_s=17), neighbour(23_900, end_s=10))

    assert "At the end GPU 0 was 13% full" in " ".join(explain(ending).evidence)


@pytest.mark.parametrize("held_mib", [8000, 21_800, 23_900])
@pytest.mark.parametrize("status", [1, 139])
def test_a_failing_status_alone_is_unknown(held_mib, status):
    found = explain(play(Job(lambda _: held_mib, end_s=12)), status)

    assert (found.verdict, "not seen" in found.summary) == ("unknown", True)


def test_an_error_that_is_not_about_memory_outweighs_a_full_gpu():
    ending = play(Job(lambda age_s: 2000 + 730 * age_s, end_s=30))

    assert explain(ending, 1).verdict == "leak"
    assert explain(ending, 1, read_failure(["KeyError: 'labels'"])).verdict == "not_memory"


def test_one_large_request_is_not_said_to_have_filled_the_gpu():
    failure = read_failure(["torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 GiB."])

    found = explain(play(Job(lambda _: 8000, end_s=4)), 1, failure)

    assert (found.verdict, "fill" in found.summary, "20.0 GiB" in found.summary) == ("too_big", False, True)


def test_status_0_after_an_error_says_so_and_has_advice():
    found = explain(play(Job(lambda _: 8000, end_s=30)), 0, OOM)

    assert (found.verdict, "status 0 after an error" in found.summary) == ("not_memory", True)
    assert "pipefail" in found.suggestions[0]


def test_a_log_that_was_read_is_not_asked_for_again():
    assert ["--log" in " ".join(explain(None, 1, log_was_read=read).suggestions) for read in (False, True)] == [
        True,
        False,
    ]


def test_an_end_during_an_outage_is_not_observed_and_keeps_its_last_figures():
    timeline = Timeline(Job(lambda _: 8400, end_s=105), neighbour(15_550)).run(45, 0.1)
    timeline.now_s = 300
    ending = ending_of(timeline.run(302, 0.1, list_every=10))

    found = explain(ending)

    assert (found.verdict, found.cause, ending.recording.unobserved_s) == ("unknown", "end_not_observed", 255)
    assert "When it was last seen, GPU 0 was 100% full" in found.evidence[1]
    assert "It ran for at least 45 s" in found.evidence[3]


def test_an_outage_in_a_jobs_life_stays_blank():
    timeline = Timeline(Job(lambda _: 12_000, end_s=300)).run(100, 1)
    timeline.now_s = 200
    ending = ending_of(timeline.run(302, 1))

    *_, lowest_row, _axis, _labels = plot(ending.recording.life, 24_000 * MIB, ("", ""), gaps=ending.recording.gaps)

    assert ending.recording.gaps == ((200, 100),)
    assert [len(part) for part in lowest_row.partition("│")[2].split()] == [24, 23]
    assert "no readings for 2 min" in " ".join(explain(ending, 1).evidence)
