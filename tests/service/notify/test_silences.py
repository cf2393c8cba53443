"""Whom a silence covers, what it shows before it is added, and the snoozes of owners."""

import getpass

import pytest
from msgspec import structs

from gpuroom_core.alerts.thresholds import AlertPolicy, Thresholds
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.tokens import TokenInfo, create_token
from support.lab import TOKENS
from support.story import card, full, job, shared

ME = getpass.getuser()
BEHIND_A_PROXY = {"X-Forwarded-For": "192.0.2.1"}


@pytest.fixture
def story(tell, webhook, other):
    """`webhook` is everyone's channel, and `other` gets the messages to each owner."""
    url = f"json://127.0.0.1:{other.port}"
    routes = (AlertRoute("webhook", webhook.url, repeat_s=60), AlertRoute("apprise", url, to_owner=True, repeat_s=60))
    owners = {user: f"{url}/{user}" for user in ("ada", "bo", ME)}
    return tell(routes=routes, owners=owners, policy=AlertPolicy(Thresholds(idle_holder_s=20)))


def token_of(story, user):
    with story.service.database.write() as connection:
        return create_token(connection, TokenInfo(user, "user"))


def alerts(story):
    return story.get("alerts")["alerts"]


def snooze(story, token, alert, **body):
    return story.call("POST", f"alerts/{alert['id']}/snooze", body, token, BEHIND_A_PROXY)


@pytest.mark.parametrize(("user", "told"), [("ada", "/bo"), ("bo", "/ada")])
def test_a_silence_for_one_user_of_a_gpu_stops_only_that_users_messages(story, other, user, told):
    story.admin("POST", "silences", {"user": user})
    story.add("n", shared("ada", "bo"))
    story.run(2)
    assert other.paths == [told]


def test_a_silence_can_name_one_alert_of_several_on_a_gpu(story):
    story.add("n", card(81920, job(1, 5000, user="ada", busy=False), job(2, 5000, user="bo", busy=False)))
    story.run(40, step_s=5)
    silence = story.admin("POST", "silences", {"alert_id": alerts(story)[0]["id"]}).json
    assert [(alert["user"], alert["silenced"]) for alert in alerts(story)] == [("bo", False), ("ada", True)]
    assert (silence["kind"], silence["node"], silence["gpu"]) == ("idle_holder", "n", 0)


@pytest.mark.parametrize(("gpu", "silenced"), [("0:1", {"0:1"}), ("0", {"0:0", "0:1"})])
def test_a_silence_can_name_one_mig_instance_or_its_card(story, lab, gpu, silenced):
    node = story.add("n", full(), full())
    report = node.report(story.now + 1)
    for number, each in enumerate(report.reading.gpus):
        each.device = structs.replace(each.device, index=0, mig_index=number)
    story.post(report)
    lab.run("silence", "--gpu", gpu, "--url", story.settings.own_url, env={"GPUROOM_TOKEN": TOKENS["admin"]})
    assert {alert["gpu_label"] for alert in alerts(story) if alert["silenced"]} == silenced


@pytest.mark.parametrize(
    ("body", "fix"),
    [
        ({"kind": "node_down", "gpu": 0}, "Leave out the GPU"),
        ({"kind": "idle_allocation", "gpu_label": "0:1"}, "Leave out the GPU"),
        ({"kind": "node_down", "user": "ada"}, "Leave out the user"),
        ({"kind": "gpu_unhealthy", "user": "ada"}, "Leave out the user"),
        ({"gpu_label": "first"}, "Write it like 0"),
        ({"alert_id": "0000"}, "`gpuroom alerts` shows the ids"),
    ],
)
def test_a_silence_that_can_match_nothing_is_refused(story, body, fix):
    assert fix in story.admin("POST", "silences", body).json["error"]
    assert story.get("silences")["silences"] == []


def test_the_command_shows_what_a_silence_matches_before_it_adds_it(story, lab):
    story.add("rack1", shared("ada", "bo"))
    story.add("rack2", full())
    env = {"GPUROOM_URL": story.settings.own_url, "GPUROOM_TOKEN": TOKENS["admin"]}

    looked = lab.run("silence", "--user", "bo", "--dry-run", env=env).stdout.splitlines()
    assert (looked[0], "rack1 GPU 0" in looked[1]) == ("This silence matches 1 firing alert:", True)
    assert (looked[2:], story.get("silences")["silences"]) == (["Other users are still told about 1 of them."], [])

    misspelt = lab.run("silence", "--node", "rakc1", env=env)
    assert "matches no alert that is firing now" in misspelt.stderr and "No node's name matches" in misspelt.stderr
    assert misspelt.stdout.startswith("Id")


def test_an_owner_snoozes_only_their_own_messages_until_the_alert_gets_worse(story, webhook, other):
    story.add("n", card(10000, job(1, 8000, user="ada"), job(2, lambda at: 1200 if at < 100 else 1900, user="bo")))
    story.run(2)
    assert snooze(story, token_of(story, "ada"), alerts(story)[0]).status == 201
    assert [(alert["snoozed_by"], alert["silenced"]) for alert in alerts(story)] == [(["ada"], False)]
    story.run(90, step_s=5)
    assert (sorted(other.paths), len(webhook.bodies)) == (["/ada", "/bo", "/bo"], 2)

    story.run(20, step_s=5)
    assert sorted(other.paths[3:]) == ["/ada", "/bo"]


def test_an_alert_that_affects_only_its_owner_is_quiet_everywhere_and_a_snooze_can_be_undone(story, webhook):
    story.add("n", shared("ada"))
    story.run(2)
    token, (alert,) = token_of(story, "ada"), alerts(story)
    for _ in range(2):
        snooze(story, token, alert)
    story.run(90, step_s=5)
    assert (len(story.get("silences")["silences"]), len(webhook.bodies), alerts(story)[0]["silenced"]) == (1, 1, True)

    assert story.call("DELETE", f"alerts/{alert['id']}/snooze", None, token_of(story, "bo")).status == 404
    assert story.call("DELETE", f"alerts/{alert['id']}/snooze", None, token).status == 204
    story.run(15, step_s=5)
    assert len(webhook.bodies) == 2


def test_nobody_snoozes_another_users_alert_or_a_fault_of_the_hardware(story):
    story.add("n", shared("ada"))
    story.nodes.clear()
    story.run(40, step_s=5)
    (down, near_oom), bo, pattern = alerts(story), token_of(story, "bo"), token_of(story, "a*")

    refusals = [
        snooze(story, bo, near_oom),
        snooze(story, pattern, near_oom),
        snooze(story, bo, near_oom, user="ada"),
        snooze(story, TOKENS["user"], near_oom, user="ada"),
        story.call("POST", f"alerts/{near_oom['id']}/snooze", {"user": "ada"}),
        snooze(story, token_of(story, "ada"), down),
    ]

    assert [answer.status for answer in refusals] == [403] * 6
    assert "gpuroom token create YOUR_USER_NAME" in refusals[3].json["error"]
    assert story.get("silences")["silences"] == []


def test_on_the_servers_own_machine_an_owner_needs_no_token_and_no_id(story, lab):
    story.add("mine", full(user=ME))
    story.add("theirs", full(user="ada"))
    env, theirs = {"GPUROOM_URL": story.settings.own_url}, alerts(story)[1]["id"][:8]

    assert f"Snoozed for {ME} until" in lab.run("alerts", "snooze", "--for", "1h", env=env).stdout
    assert f"not about a job of {ME}" in lab.run("alerts", "snooze", theirs, env=env).stderr
    assert f"warning near_oom (snoozed by {ME}): " in lab.run("alerts", "--user", ME, env=env).stdout
    assert "again" in lab.run("alerts", "snooze", "--undo", env=env).stdout
    assert story.get("silences")["silences"] == []


def test_a_snooze_does_not_hide_an_unknown_users_job(tell, webhook):
    story = tell(routes=(AlertRoute("webhook", webhook.url, repeat_s=60),))
    story.add("n", card(10000, job(1, 4600, user="ada"), job(2, 4500, user="root", user_is_uncertain=True)))
    story.run(2)
    (alert,) = story.get("alerts")["alerts"]
    assert story.admin("POST", f"alerts/{alert['id']}/snooze", {"user": "ada"}).status == 201
    story.run(130, step_s=5)
    assert (len(webhook.bodies), story.get("alerts")["alerts"][0]["silenced"]) == (3, False)


def test_behind_a_proxy_the_owner_of_the_socket_proves_nothing(tell):
    story = tell(public_url="http://localhost")
    assert story.get("viewer") == {"users": []}


def test_many_silenced_alerts_are_looked_at_together_once_a_minute(tell, webhook):
    story, leases = tell(routes=(AlertRoute("webhook", webhook.url),)), 0
    story.admin("POST", "silences", {"node": "*", "duration": "7d"})
    for number in range(10):
        story.add(f"n{number}", shared())
        story.run(1)
    for _ in range(120):
        story.now += 1
        leases += len([each.result() for each in story.service.dispatchers[0].start_due().values()])
    assert leases == 2


def test_a_silence_of_one_alert_goes_with_its_alert(story):
    story.add("n", full(end=20, user="ada"))
    assert snooze(story, token_of(story, "ada"), alerts(story)[0]).status == 201
    story.run(25, step_s=5)
    assert story.get("silences")["silences"] == []


def test_the_test_of_the_routes_skips_one_to_owners_unless_a_user_is_named(story, lab, other):
    env = {"GPUROOM_URL": story.settings.own_url, "GPUROOM_TOKEN": TOKENS["admin"]}
    result = lab.run("alerts", "test", env=env)
    assert (result.returncode, "skipped: it goes to owners" in result.stdout, other.paths) == (0, True, [])
    assert (lab.run("alerts", "test", "--user", "ada", env=env).returncode, other.paths) == (0, ["/ada"])
