import pytest

from gpuroom_agent.sources.simulation.source import SimulatedProcess
from gpuroom_core.alerts.thresholds import AlertPolicy, Override
from gpuroom_core.units import DAY_S
from gpuroom_core.wire.report import Identity
from gpuroom_service.settings import AlertRoute
from support.story import card, full, job, shared

WARNING, CRITICAL, RESOLVED = (
    ("near_oom", "warning", "firing"),
    ("near_oom", "critical", "firing"),
    ("near_oom", "warning", "resolved"),
)


@pytest.fixture
def story(tell, database_url, webhook):
    return tell(database_url, routes=(AlertRoute("webhook", webhook.url, repeat_s=300),))


def test_an_alert_is_sent_when_it_fires_rises_and_ends(story, webhook):
    story.add("node", card(10000, job(1, 8000, end=40), job(2, lambda at: 1200 if at < 20 else 1900, end=40)))
    story.run(60)

    assert webhook.story("near_oom") == [WARNING, CRITICAL, ("near_oom", "critical", "resolved")]
    body = webhook.bodies[0]
    assert (body["version"], body["alerts"][0]["endsAt"]) == ("4", "0001-01-01T00:00:00Z")
    assert {"alertname", "kind", "severity", "node", "gpu", "user"} <= body["commonLabels"].keys()
    assert body["alerts"][0]["generatorURL"].startswith(f"{story.settings.own_url}/#/process/")


def test_a_restart_repeats_nothing_and_reminders_come_on_time(story, webhook):
    story.add("node", shared())
    story.run(100, step_s=5)
    story.restart()
    story.run(195, step_s=5)
    assert webhook.story() == [WARNING]
    story.run(15, step_s=5)
    assert webhook.story() == [WARNING, WARNING]


def test_a_dead_webhook_gets_everything_in_order_when_it_returns(story, webhook):
    webhook.status = 503
    story.add("node", card(10000, job(1, 9900, end=20), job(2, 9900, start=40)))
    story.run(60)
    story.restart()
    webhook.status = 200
    story.run(20)
    assert webhook.story() == [WARNING, RESOLVED, WARNING]


def test_a_message_that_is_always_refused_does_not_block_the_route(story, webhook):
    webhook.status = 400
    story.add("first", full())
    story.run(20)
    webhook.status = 200
    story.add("second", full())
    story.run(2)
    assert [alert["labels"]["node"] for alert in webhook.alerts()] == ["second"]
    assert 'result="dropped"' in story.get("/metrics")


def test_100_nodes_going_down_is_one_message(story, webhook):
    for number in range(100):
        story.add(f"node-{number}", card())
        story.now += 0.05
    story.run(10)
    nodes, story.nodes = story.nodes, {}
    story.run(60)
    story.nodes = nodes
    story.run(20)

    assert [(body["status"], len(body["alerts"])) for body in webhook.bodies] == [("firing", 100), ("resolved", 100)]


def test_a_server_outage_does_not_mark_nodes_as_down(story, webhook):
    story.add("node", card())
    story.run(5)
    nodes, story.nodes = story.nodes, {}
    story.restart(away_s=3600)
    story.run(20)
    story.nodes = nodes
    story.run(60)
    assert webhook.bodies == []


def test_a_down_node_keeps_its_alerts_until_it_is_forgotten(story, webhook):
    story.add("node", full())
    assert story.admin("DELETE", "nodes?node=node").status == 409
    story.nodes.clear()
    story.run(60)
    assert story.firing() == [("near_oom", "warning"), ("node_down", "critical")]
    assert story.admin("DELETE", "nodes?node=node").status == 204
    story.run(10)
    assert [status for _, _, status in webhook.story()] == ["firing", "firing", "resolved", "resolved"]


def test_a_silenced_alert_is_listed_and_is_sent_once_the_silence_ends(story, webhook):
    assert story.admin("POST", "silences", {"node": "rack1-*", "duration": "1m"}).status == 201
    story.add("rack1-a", shared())
    story.add("rack1-b", full(end=20))
    story.add("rack2-a", shared())
    story.run(50)
    assert [alert["labels"]["node"] for alert in webhook.alerts()] == ["rack2-a"]
    assert {alert["node"]: alert["silenced"] for alert in story.get("alerts")["alerts"]} == {
        "rack1-a": True,
        "rack2-a": False,
    }
    story.run(30)
    assert [alert["labels"]["node"] for alert in webhook.alerts()] == ["rack2-a", "rack1-a"]


@pytest.mark.parametrize(
    ("filters", "nodes"),
    [
        ({"min_severity": "critical"}, ["c"]),
        ({"min_severity": "info"}, ["a", "b", "c", "d"]),
        ({"kinds": ("leak",)}, []),
        ({"nodes": ("[ab]",)}, ["a", "b"]),
        ({"users": ("tuner",)}, ["b", "c"]),
    ],
)
def test_routes_filter_by_severity_kind_node_and_owner(tell, webhook, filters, nodes):
    story = tell(routes=(AlertRoute("webhook", webhook.url, **filters),))
    story.add("a", full())
    story.add("b", full(user="tuner"))
    story.add("c", card(10000, job(1, 8000), job(2, 1900, user="tuner")))
    story.add("d", card(10000, job(1, 9100)))
    story.run(2)
    assert sorted(alert["labels"]["node"] for alert in webhook.alerts()) == nodes


def test_thresholds_differ_by_node_and_user(tell):
    overrides = (
        Override({"disabled": ("near_oom",)}, node="serving-*"),
        Override({"near_oom_ratio": 0.995}, user="tuner"),
    )
    story = tell(policy=AlertPolicy(overrides=overrides))
    story.add("serving-1", full())
    story.add("tuning", full(user="tuner"))
    story.add("training", full())
    assert [alert["node"] for alert in story.get("alerts")["alerts"]] == ["training"]


def test_chat_gets_plain_text_that_pings_nobody(tell, webhook):
    story = tell(routes=(AlertRoute("apprise", f"json://127.0.0.1:{webhook.port}/chat"),))
    story.add("node", full(name="<!channel> @everyone"))
    story.run(2)

    (body,) = webhook.bodies
    assert body["title"] == "[warning] near_oom: node"
    assert "<!channel> @everyone" not in body["message"]
    assert "<!channel> @everyone (PID 1, user trainer)" in body["message"].replace("\u200b", "")


def test_owners_get_mail_by_table_or_pattern(tell, mail):
    route = AlertRoute("apprise", mail.url, to_owner=True, owner_pattern="{user}@example.org")
    story = tell(routes=(route,), owners={"tuner": "tuning-team@example.com"})
    for user in ("trainer", "tuner", "a@example.net,b"):
        story.add(user, full(user=user))
    story.run(2)
    assert sorted(mail.subjects) == ["trainer@example.org", "tuning-team@example.com"]


def test_a_test_message_goes_to_every_route_and_names_no_url(tell, webhook, other):
    other.status = 500
    story = tell(
        routes=(
            AlertRoute("webhook", webhook.url, "good", kinds=("leak",)),
            AlertRoute("webhook", f"{other.url}/secret", "bad"),
        )
    )
    answer = story.admin("POST", "alerts/test")

    assert [(route["route"], route["delivered"]) for route in answer.json["routes"]] == [("good", True), ("bad", False)]
    assert "secret" not in answer.text
    assert webhook.story() == [("test", "warning", "firing")]


def test_a_route_that_is_added_or_changed_gets_the_alerts_that_already_fire(story, webhook, other):
    story.add("node", shared())
    story.run(2)
    story.settings.routes = (AlertRoute("webhook", webhook.url, repeat_s=900), AlertRoute("webhook", other.url))
    story.restart()
    story.run(2)
    assert (webhook.story(), other.story()) == ([WARNING], [WARNING])


def test_a_user_is_notified_of_an_alert_on_joining_its_gpu_and_of_its_end_on_leaving(tell, webhook, other):
    story = tell(routes=(AlertRoute("webhook", webhook.url), AlertRoute("webhook", other.url, users=("tuner",))))
    story.add("node", card(10000, job(1, 4600), job(2, 4500), job(3, 200, start=10, end=30, user="tuner")))
    story.run(50)
    assert (webhook.story(), other.story()) == ([WARNING], [WARNING, RESOLVED])


def test_starting_to_watch_a_server_that_has_long_been_flat_sends_nothing(tell, webhook):
    story, serving = (
        tell(routes=(AlertRoute("webhook", webhook.url),)),
        SimulatedProcess(Identity(1, "serving"), 9200, age_s=3 * DAY_S),
    )
    story.add("node", card(10000, lambda _: serving))
    story.run(60)
    assert (story.firing(), webhook.bodies) == ([("near_oom", "info")], [])


def shared_then_left():
    leaver, joiner = job(1, 4700, end=20, user="leaver"), job(3, 4400, start=20, user="joiner")
    return card(10000, leaver, job(2, 4600, user="stayer"), joiner)


def notified_owners(webhook):
    return [(alert["labels"]["user"], alert["status"]) for alert in webhook.alerts("near_oom")]


def test_a_full_gpu_that_its_owner_leaves_is_a_new_alert(tell, webhook):
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    story.add("node", shared_then_left())
    story.run(40)

    assert notified_owners(webhook) == [("leaver", "firing"), ("leaver", "resolved"), ("stayer", "firing")]
    assert [(alert["user"], alert["pid"]) for alert in story.get("alerts")["alerts"]] == [("stayer", 2)]


def test_a_silence_for_a_user_who_has_left_hides_nothing(tell, webhook):
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    story.admin("POST", "silences", {"user": "leaver"})
    story.add("node", shared_then_left())
    story.run(40)
    assert notified_owners(webhook) == [("stayer", "firing")]


def test_a_route_to_owners_reaches_only_the_users_of_its_filter(tell, webhook):
    url = f"json://127.0.0.1:{webhook.port}"
    route = AlertRoute("apprise", url, to_owner=True, users=("lea*",))
    story = tell(routes=(route,), owners={user: f"{url}/{user}" for user in ("leaver", "stayer")})
    story.add("node", shared_then_left())
    story.run(2)
    assert webhook.paths == ["/leaver"]


def test_an_alert_survives_a_long_silence_and_a_failure_at_its_end(story, webhook):
    story.admin("POST", "silences", {"node": "node", "duration": "9d"})
    story.add("node", shared())
    webhook.status = 503
    story.run(11 * DAY_S, step_s=DAY_S)
    webhook.status = 200
    story.run(20, step_s=5)
    assert webhook.story("near_oom") == [WARNING]


def test_only_what_a_route_is_trying_to_send_counts_as_unsent(story, webhook):
    webhook.status = 503
    story.add("first", shared())
    story.add("second", shared())
    story.run(2)
    assert "gpuroom_unsent_notices 2.0" in story.get("/metrics")
    story.admin("POST", "silences", {"node": "first"})
    assert "gpuroom_unsent_notices 1.0" in story.get("/metrics")
    story.settings.routes = ()
    story.restart()
    assert "gpuroom_unsent_notices 0.0" in story.get("/metrics")
