"""GPUs that a job was given and does not use: the alert, and who gets it."""

from contextlib import closing

import pytest

from gpuroom_core.alerts.thresholds import AlertPolicy, Override
from gpuroom_core.tracking.events import DeviceUnreadable
from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire.faults import Fault
from gpuroom_service.settings import AlertRoute
from support.http import Receiver
from support.scheduled import given, pod, process_of, slurm_job

TRAIN = slurm_job(7)
FIRING, RESOLVED = (("idle_allocation", "warning", status) for status in ("firing", "resolved"))


def test_one_alert_names_all_idle_gpus_after_half_an_hour_and_ends_with_the_job(tell, webhook):
    story, turn = tell(routes=(AlertRoute("webhook", webhook.url),)), (TRAIN, 0, 40 * MINUTE_S)
    story.add("a", given(turn, processes=[process_of(TRAIN, 1, 9000, end=turn[2])]), given(turn), given(turn))
    story.run(29 * MINUTE_S, step_s=10)
    assert webhook.story() == []

    story.run(12 * MINUTE_S, step_s=10)

    assert webhook.story() == [FIRING, RESOLVED]
    alert = webhook.alerts()[0]
    assert alert["annotations"]["summary"] == (
        "[simulated] Slurm job 7 (user trainer, account physics) has 3 GPUs on a, and has done no work on GPU 1, 2 "
        "for 30 min. No process of the job has opened them."
    )
    assert (alert["labels"]["user"], alert["labels"]["account"], alert["labels"]["job_id"]) == (
        "trainer",
        "physics",
        "7",
    )
    assert alert["annotations"]["link"].endswith("/#/job/7")


def test_a_job_that_works_now_and_then_is_left_alone_and_late_work_ends_the_alert(tell, webhook):
    story, late = tell(routes=(AlertRoute("webhook", webhook.url),)), slurm_job(8)
    bursts = [process_of(TRAIN, pid, 900, start, start + 20) for pid, start in enumerate((1200, 2400), 1)]
    story.add("a", given((TRAIN,), processes=bursts), given((late,), processes=[process_of(late, 9, 900, 2000)]))

    story.run(50 * MINUTE_S, step_s=10)

    assert webhook.story() == [FIRING, RESOLVED]
    assert {alert["labels"]["job_id"] for alert in webhook.alerts()} == {"8"}


def test_a_neighbours_work_is_not_the_jobs_but_that_of_a_process_without_a_job_may_be(tell):
    story, other = tell(), slurm_job(8)
    neighbour, container = process_of(other, 1, 900), process_of(pod(None, None), 2, 900)
    story.add("a", given((TRAIN,), processes=[neighbour]), given((slurm_job(9),), processes=[container]))

    story.run(31 * MINUTE_S, step_s=10)

    alerts = story.call("GET", "alerts", headers={"Gpuroom-Version": "test"}).json["alerts"]
    assert [alert["job"] for alert in alerts] == ["7"]
    assert story.get("alerts")["alerts"] == []  # The first release cannot decode this kind.


def test_time_in_which_the_gpu_cannot_be_read_is_not_idle_time(tell, webhook):
    story = tell(routes=(AlertRoute("webhook", webhook.url, kinds=("idle_allocation",)),))
    node = story.add("a", given((TRAIN,)))
    story.run(20 * MINUTE_S, step_s=10)
    story.nodes.clear()
    node.monitor.apply([DeviceUnreadable(0, Fault("gpu_lost"))])
    for _ in range(60):
        story.now += MINUTE_S
        story.post(node.report(story.now))

    story.nodes["a"] = node
    story.run(8 * MINUTE_S, step_s=10)
    assert webhook.story() == []
    story.run(3 * MINUTE_S, step_s=10)
    assert webhook.story() == [FIRING]


def test_the_time_can_be_changed_for_a_user(tell, webhook):
    policy = AlertPolicy(overrides=(Override({"idle_allocation_s": 60}, user="student"),))
    story = tell(routes=(AlertRoute("webhook", webhook.url),), policy=policy)
    story.add("a", given((TRAIN,)), given((slurm_job(8, user="student"),)))

    story.run(100, step_s=10)

    assert [alert["labels"]["user"] for alert in webhook.alerts()] == ["student"]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"accounts": ("phys*",)}, {("near_oom", "0"), ("job_died", "0"), ("node_down", "")}),
        ({"namespaces": ("speech",)}, {("idle_allocation", ""), ("node_down", "")}),
        ({"accounts": ("biology",), "namespaces": ("speech",)}, {("idle_allocation", ""), ("node_down", "")}),
        ({"accounts": ("biology",)}, set()),
    ],
)
def test_a_groups_route_gets_the_alerts_about_its_jobs(tell, webhook, filters, expected):
    policy = AlertPolicy(overrides=(Override({"idle_allocation_s": 60, "disabled": ("leak",)}),))
    story = tell(routes=(AlertRoute("webhook", webhook.url, **filters),), policy=policy)
    leaking = process_of(TRAIN, 1, lambda at: 6400 + 20 * at, end=900)
    story.add("a", given((TRAIN,), processes=[leaking], total_mib=24576), given((pod("train-0"),)))
    story.run(930, step_s=2)
    story.nodes.clear()
    story.run(60, step_s=2)

    own = [alert["labels"] for alert in webhook.alerts() if alert["labels"].get("job_id") != "7"]
    assert {(labels["kind"], labels["gpu"]) for labels in own} == expected


def test_the_owner_of_an_allocation_without_a_process_is_told(tell):
    with closing(Receiver()) as owner, closing(Receiver()) as other:
        owners = {user: f"json://127.0.0.1:{each.port}" for user, each in (("trainer", owner), ("student", other))}
        route = AlertRoute("apprise", "json://127.0.0.1:1", to_owner=True, accounts=("physics",))
        story = tell(routes=(route,), owners=owners)
        story.add("a", given((TRAIN,)), given((slurm_job(8, "biology", "student"),)))

        story.run(31 * MINUTE_S, step_s=10)

        assert [body["title"] for body in owner.bodies] == ["[warning] idle_allocation: a"]
        assert other.bodies == []
