"""An alert is worded when it is shown or sent, from what is known then."""

import re

import pytest

from gpuroom_core.units import HOUR_S
from gpuroom_service.settings import AlertRoute
from support.story import card, full, job, shared


@pytest.fixture
def story(tell, webhook):
    return tell(routes=(AlertRoute("webhook", webhook.url),))


def by_kind(story):
    return {alert["kind"]: alert for alert in story.get("alerts")["alerts"]}


def last_summary(webhook):
    return webhook.alerts()[-1]["annotations"]["summary"]


def test_a_silent_nodes_alerts_give_their_age_and_no_countdown_in_the_list_and_in_reminders(story, webhook):
    story.add("n", card(81920, job(7, lambda at: 30000 + 60 * at)))
    story.run(480, step_s=5)
    fresh = by_kind(story)["leak"]
    story.nodes.clear()
    story.run(10)
    assert by_kind(story)["leak"]["oom_in_seconds"] == pytest.approx(fresh["oom_in_seconds"] - 10)

    story.run(350, step_s=5)
    down, leak = story.get("alerts")["alerts"]
    assert down["summary"] == "[simulated] n has sent no report for 6 min."
    assert leak["summary"].startswith("[simulated] Last seen 6 min ago: python (PID 7, user trainer) held 57.4 GiB")
    assert (fresh["stale"], leak["stale"], leak["oom_in_seconds"]) == (False, True, None)
    assert "full in" in fresh["summary"] and "full in" not in leak["summary"]

    story.run(4 * HOUR_S, step_s=HOUR_S)
    reminder = webhook.alerts("leak")[-1]["annotations"]
    assert "Last seen 4.1 h ago" in reminder["summary"] and "oom_in_seconds" not in reminder
    assert "no report for 4.1 h" in webhook.alerts("node_down")[-1]["annotations"]["summary"]


def test_near_oom_stops_naming_a_job_that_has_left_and_ends_a_minute_later(story, webhook):
    story.add("n", card(81920, job(1, 46000), job(2, 35000, end=60, user="other")))
    story.run(62)
    alert = by_kind(story)["near_oom"]
    assert alert["summary"] == (
        "[simulated] n GPU 0 was 99% full until a job left it. It is now 56% full. "
        "python (PID 1, user trainer) holds 44.9 GiB."
    )
    assert alert["action"].startswith("Nothing needs doing")

    story.run(65)
    assert webhook.story() == [("near_oom", "critical", "firing"), ("near_oom", "critical", "resolved")]
    assert "because a process has ended" in last_summary(webhook) and " holds " not in last_summary(webhook)


def test_a_gpu_that_stays_full_names_only_those_who_are_left_and_is_soon_no_longer_critical(story):
    story.add("n", card(81920, job(1, 76000), job(2, 5000, end=60, user="other")))
    story.run(62)
    alert = by_kind(story)["near_oom"]
    assert (alert["users"], "PID 2" in alert["summary"], "Move" in alert["action"]) == (["trainer"], False, False)
    story.run(65)
    assert story.firing() == [("near_oom", "info")]


@pytest.mark.parametrize("steady_mib", [(46000,), (75000,), (40000, 35000)])
def test_a_sweep_beside_large_jobs_is_one_alert(story, webhook, steady_mib):
    trials = [job(10 + n, 81000 - sum(steady_mib), 60 * n, 60 * n + 50, user="bo") for n in range(8)]
    story.add("n", card(81920, *(job(pid, mib) for pid, mib in enumerate(steady_mib, 1)), *trials))
    story.run(480, step_s=2)
    assert webhook.story("near_oom") == [("near_oom", "critical", "firing")]


def test_an_alert_that_waits_out_a_drop_in_memory_is_in_the_past_tense(story):
    story.add("n", card(10000, job(1, lambda at: 9900 if at < 30 else 2000)))
    story.run(210, step_s=5)
    assert re.match(r"\[simulated\] Last seen 2 min ago: n GPU 0 was 99% full", by_kind(story)["near_oom"]["summary"])


def test_messages_that_come_late_say_so(story, webhook):
    webhook.status = 503
    story.add("n", shared(end=60))
    story.run(1200, step_s=20)
    webhook.status = 200
    story.run(20, step_s=20)
    start, end = (alert["annotations"]["summary"] for alert in webhook.alerts())
    assert start.startswith("[simulated] 20 min ago: n GPU 0 was 91% full")
    assert end.startswith("[simulated] 19 min ago: Over after 60 s")


def test_draining_a_node_that_is_down_quiets_it_and_undoing_that_alerts_again(story, webhook):
    story.add("n", card())
    story.nodes.clear()
    story.run(60, step_s=5)
    story.admin("POST", "drains", {"node": "n"})
    story.run(5 * HOUR_S, step_s=HOUR_S)
    assert story.firing() == [("node_down", "info")]
    assert webhook.story() == [("node_down", "critical", "firing"), ("node_down", "critical", "resolved")]
    assert "its severity is now only info" in last_summary(webhook)

    story.admin("POST", "drains", {"node": "n", "drained": False})
    story.run(10, step_s=5)
    assert webhook.story()[2:] == [("node_down", "critical", "firing")]


def test_the_end_of_node_down_says_whether_the_node_came_back(story, webhook):
    for name in ("back", "gone"):
        story.add(name, card())
    nodes, story.nodes = story.nodes, {}
    story.run(295, step_s=5)
    story.nodes["back"] = nodes["back"]
    story.admin("DELETE", "nodes?node=gone")
    story.run(20, step_s=5)
    assert [alert["annotations"]["summary"].removeprefix("[simulated] ") for alert in webhook.alerts()[2:]] == [
        "back has reported again, after 5 min with no report.",
        "Over after 4 min, because an admin has removed the node. Before that: gone had stopped reporting.",
    ]


def test_alerts_that_need_attention_come_before_any_number_of_silenced_ones(story):
    story.admin("POST", "silences", {"node": "loud-*"})
    for number in range(3):
        story.add(f"loud-{number}", card(10000, job(1, 8000), job(2, 1900)))
    story.add("quiet", full())
    assert [alert["node"] for alert in story.get("alerts?limit=1")["alerts"]] == ["quiet"]
