import pytest

from gpuroom_core.tracking.events import VitalsSample
from gpuroom_core.units import HOUR_S
from gpuroom_core.wire.report import Vitals
from support.timeline import EPOCH, Job, Timeline, words


def test_a_hung_job_alerts_after_an_hour_and_resolves_when_it_works_again():
    hung = Job(lambda _: 9_000, busy=lambda age_s: not 600 < age_s < 2 * HOUR_S)

    fired, resolved = Timeline(hung).run(3 * HOUR_S, 30).changes_of("idle_holder")

    assert (fired.at_s, fired.severity, fired.finding.user) == (600 + HOUR_S, "warning", "trainer")
    assert "kill 100" in words(fired.finding).action
    assert (resolved.at_s, resolved.severity) == (2 * HOUR_S, None)


@pytest.mark.parametrize(
    "job",
    [
        pytest.param(Job(lambda _: 500, busy=lambda _: False), id="holds little"),
        pytest.param(Job(lambda _: 9_000, busy=lambda age_s: age_s % 1_800 == 0), id="works now and then"),
        pytest.param(Job(lambda _: 9_000, busy=lambda _: None), id="the driver does not say"),
    ],
)
def test_jobs_that_are_not_idle_holders(job):
    assert Timeline(job).run(3 * HOUR_S, 60).changes == []


def test_a_stray_context_alerts_once_with_the_fix_even_if_its_job_pauses():
    worker = Job(lambda _: 9_000, gpu=1, busy=lambda age_s: age_s % 900 < 500)
    stray = Job(lambda _: 400, gpu=0, busy=lambda _: False)

    (change,) = Timeline(worker, stray, gpus=2).run(HOUR_S, 20).changes_of("stray_context")

    assert (change.at_s, change.finding.gpu, change.finding.pid) == (120, 0, 100)
    assert "CUDA_VISIBLE_DEVICES=1" in words(change.finding).action


def test_a_job_that_gpuroom_has_started_is_not_told_to_use_gpuroom():
    identity = {"claim_id": "0123"}
    worker = Job(lambda _: 9_000, gpu=1, identity=identity)
    stray = Job(lambda _: 400, gpu=0, busy=lambda _: False, identity=identity)

    (change,) = Timeline(worker, stray, gpus=2).run(600, 20).changes_of("stray_context")

    assert "look in its code for what opens GPU 0" in words(change.finding).action


@pytest.mark.parametrize(
    "small",
    [
        pytest.param(Job(lambda _: 400, pid=200, busy=lambda _: False), id="another job's"),
        pytest.param(Job(lambda _: 400), id="in use"),
    ],
)
def test_small_contexts_that_are_not_stray(small):
    assert Timeline(Job(lambda _: 9_000, gpu=1), small, gpus=2).run(600, 20).changes == []


def wasting(kind, busy, mib=None):
    """The alert fires within the first hour."""
    if kind == "idle_holder":
        return Timeline(Job(mib or (lambda _: 9_000), busy=busy))
    return Timeline(Job(mib or (lambda _: 400), busy=busy), Job(lambda _: 9_000, gpu=1), gpus=2)


@pytest.mark.parametrize("kind", ["idle_holder", "stray_context"])
@pytest.mark.parametrize("gap_s", [30, 1_800])
@pytest.mark.parametrize(("works_at_s", "ends_at_s"), [(6_000, 6_060), (6_600, 6_600), (10_200, 10_200)])
def test_a_gap_in_activity_data_does_not_resolve_an_alert_but_later_work_does(kind, gap_s, works_at_s, ends_at_s):
    timeline = wasting(kind, lambda age_s: None if 6_000 - gap_s <= age_s < 6_000 else age_s >= works_at_s)

    _, ended = timeline.run(ends_at_s, 30).changes_of(kind)

    assert (ended.at_s, ended.severity) == (ends_at_s, None)


def test_an_idle_holder_resolves_after_ten_minutes_of_unattributed_gpu_activity():
    timeline = wasting("idle_holder", lambda age_s: False if age_s <= 4_200 else None).run(4_200, 30)
    timeline.send(VitalsSample(EPOCH + 4_200, 0, Vitals(utilization_ratio=0.9)))

    assert [change.at_s for change in timeline.run(6_000, 30).changes] == [HOUR_S, 4_800]


@pytest.mark.parametrize(("kind", "before", "after"), [("idle_holder", 9_000, 500), ("stray_context", 400, 9_000)])
def test_a_new_size_ends_the_alert_whatever_else_is_unknown(kind, before, after):
    timeline = wasting(kind, lambda at: False if at < 4_200 else None, lambda at: before if at < 4_500 else after)

    assert timeline.run(4_800, 30).changes_of(kind)[1].at_s == 4_500


def test_a_stray_context_stays_while_its_jobs_own_gpu_cannot_be_read():
    timeline = wasting("stray_context", lambda _: False).run(300, 30)
    timeline.lose_gpu(1)

    assert timeline.run(900, 30).severities("stray_context") == ["warning"]
