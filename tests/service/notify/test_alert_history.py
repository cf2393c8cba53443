"""Past alerts, with what was sent to whom."""

import json

import pytest

from gpuroom_core.units import DAY_S
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store import schema
from support.story import card, full, job, shared


@pytest.fixture
def night(tell, database_url, webhook, other):
    """A leak has crashed, a shared GPU has been full for a while, and one more still is."""
    url = f"json://127.0.0.1:{other.port}"
    routes = (
        AlertRoute("webhook", webhook.url, "lab", repeat_s=100),
        AlertRoute("apprise", url, "owners", to_owner=True),
    )
    story = tell(database_url, routes=routes, owners={"ada": f"{url}/ada", "bo": "json://127.0.0.1:1"})
    story.add(
        "a",
        card(
            10000, job(1, 8000, end=150, user="ada"), job(2, lambda at: 1900 if at > 20 else 1200, end=150, user="bo")
        ),
    )
    story.add("b", card(10000, job(7, lambda at: 2000 + 40 * int(at), end=200)))
    story.run(250, step_s=5)
    story.admin("POST", "silences", {"node": "c"})
    story.add("c", shared("Ada"))
    story.run(5, step_s=5)
    return story


def history(story, query=""):
    return story.get(f"alerts/history?{query}")["alerts"]


def test_it_has_each_alert_with_its_end_and_its_messages(night):
    night.restart()

    (alert,) = history(night, "user=ada&kind=near_oom")

    assert (alert["highest_severity"], alert["end_cause"], alert["users"]) == (
        "critical",
        "process_left",
        ["ada", "bo"],
    )
    assert sorted(
        (each["recipient"] or "", each["status"], each["result"], each["count"]) for each in alert["messages"]
    ) == [
        ("", "critical", "sent", 2),
        ("", "resolved", "sent", 1),
        ("", "warning", "sent", 1),
        ("ada", "critical", "sent", 1),
        ("ada", "resolved", "sent", 1),
        ("ada", "warning", "sent", 1),
        ("bo", "critical", "failed", 0),
        ("bo", "warning", "failed", 0),
    ]
    assert {each["kind"]: each["crash"] for each in history(night, "node=b")}["job_died"] == "leak"
    (firing,) = history(night, "since=10s")
    assert (firing["node"], firing["ended_at"], [each["result"] for each in firing["messages"]]) == (
        "c",
        None,
        ["silenced"],
    )


def test_it_is_paged_and_expires_but_a_firing_alert_stays(night):
    everything = history(night)
    assert history(night, "limit=2") + history(night, "offset=2") == everything
    assert {each["node"] for each in history(night, "until=2027-01-15T08:00:10Z")} == {"a"}

    night.run(31 * DAY_S, step_s=31 * DAY_S)

    assert [each["node"] for each in history(night, "since=1y")] == ["c"]
    with night.service.database.read() as connection:
        tables = (schema.sent_messages, schema.outbox)
        assert {row.alert_id for table in tables for row in connection.execute(table.select())} == {everything[0]["id"]}


def test_it_is_kept_without_any_route_and_holds_no_command_line(tell, lab):
    story = tell()
    story.add("n", full(end=20, command="python secret_project.py", name="\x1b[2Jpython"))
    story.run(30, step_s=5)
    env = {"GPUROOM_URL": story.settings.own_url}

    text = lab.run("alerts", "--since", "7d", "--kind", "near_oom", env=env).stdout

    assert "warning near_oom (ended): [simulated] Over after 20 s" in text and "No message was sent." in text
    assert "\x1b" not in text
    assert json.loads(lab.run("alerts", "--since", "7d", "--json", env=env).stdout)["alerts"] == history(story)
    with story.service.database.read() as connection:
        assert b"secret_project" not in b"".join(row.record for row in connection.execute(schema.alerts.select()))
    assert "No alert fired between" in lab.run("alerts", "--since", "5s", env=env).stdout
    assert "is not a duration" in lab.run("alerts", "--since", "lately", env=env).stderr


def test_an_alert_that_began_under_a_wrong_clock_is_in_the_history(tell, webhook):
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    story.step_clock(7 * 3600)
    story.add("n", shared())
    story.run(2)
    story.step_clock(-7 * 3600)
    story.nodes.clear()
    story.run(8)
    assert (len(story.firing()), len(story.get("alerts/history")["alerts"])) == (1, 1)


def test_a_message_that_waits_behind_a_failure_is_listed_and_counted_steadily(tell, webhook):
    webhook.status = 503
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    story.add("a", shared())
    story.add("b", card())
    story.add("quiet", shared())
    story.admin("POST", "silences", {"node": "quiet"})
    del story.nodes["b"]
    story.run(20)
    counts = set()
    for _ in range(40):
        story.run(2, step_s=2)
        counts.add(story.get("alerts/delivery")["failures"][0]["unsent"])

    results = {each["node"]: [message["result"] for message in each["messages"]] for each in history(story)}
    assert (results["quiet"], results["a"], counts) == (["silenced"], ["failed"], {1, 2})
    story.add("c", full())
    assert [message["result"] for message in history(story, "node=c")[0]["messages"]] == ["waiting"]


def test_a_filter_that_matches_nothing_is_no_all_clear(tell, lab):
    story = tell()
    story.add("gpu1", full())
    env = {"GPUROOM_URL": story.settings.own_url}
    assert "No node is called" in lab.run("alerts", "--node", "gpu01", env=env).stderr
    assert lab.run("alerts", "--user", "trianer", env=env).stdout == "No alert about a job of trianer is firing.\n"
    assert "--since" in lab.run("alerts", "--kind", "job_died", env=env).stdout
