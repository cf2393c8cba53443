"""Each recipient gets each message, or its failure is shown. A bad one neither blocks nor floods another."""

import json
import random
import threading
from collections import defaultdict

import pytest

from gpuroom_service.notify import dispatcher as dispatcher_module
from gpuroom_service.notify import results
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.outbox import Recipient
from gpuroom_service.store.recipients import release_lease, take_lease
from gpuroom_service.store.writer import too_slow
from support.programs import eventually
from support.story import card, full, job, shared


def failures(story):
    return [(each["recipient"], each["error"], each["unsent"]) for each in story.get("alerts/delivery")["failures"]]


def while_sending(story, webhook, seconds):
    """The receiver holds a message for this long."""
    (dispatcher,), arrivals = story.service.dispatchers, webhook.arrivals
    webhook.answering.clear()
    (sending,) = dispatcher.start_due().values()
    eventually(lambda: webhook.arrivals > arrivals)
    story.service.dispatchers = []
    story.run(seconds)
    story.service.dispatchers = [dispatcher]
    webhook.answering.set()
    sending.result()


@pytest.mark.parametrize(
    ("second", "end", "expected"),
    [(1900, 99, ("near_oom", "critical", "firing")), (1200, 15, ("near_oom", "warning", "resolved"))],
)
def test_a_change_while_a_reminder_is_on_its_way_goes_out_next(tell, database_url, webhook, second, end, expected):
    story = tell(database_url, routes=(AlertRoute("webhook", webhook.url, repeat_s=11),))
    story.add("n", card(10000, job(1, 8000, end=end), job(2, lambda at: 1200 if at < 15 else second, end=end)))
    story.run(11)
    story.now += 1
    while_sending(story, webhook, 5)
    story.run(1)
    assert webhook.story("near_oom") == [("near_oom", "warning", "firing")] * 2 + [expected]


@pytest.mark.parametrize("more", ["&to=good@example.org,bad@example.org", "&to=good@example.org&cc=bad@example.org"])
def test_a_bad_mail_address_causes_no_copies_to_the_others_and_is_shown(tell, database_url, mail, more):
    mail.unknown.add("bad@example.org")
    story = tell(database_url, routes=(AlertRoute("apprise", mail.url + more, "mail"),))
    story.add("n", shared())
    story.run(120, step_s=10)

    assert mail.subjects == {"good@example.org": ["[warning] near_oom: n"]}
    assert [(name, unsent) for name, _, unsent in failures(story)] == [("bad@example.org", 1)]
    assert 'gpuroom_failing_recipients{route="mail"} 1.0' in story.get("/metrics")

    mail.unknown.clear()
    story.run(20, step_s=10)
    assert (mail.subjects["bad@example.org"], failures(story)) == (mail.subjects["good@example.org"], [])
    assert 'gpuroom_failing_recipients{route="mail"} 0.0' in story.get("/metrics")


def test_an_owner_whose_receiver_hangs_delays_no_other_owner(tell, webhook, other):
    owners = {"stuck": f"json://127.0.0.1:{other.port}", "trainer": f"json://127.0.0.1:{webhook.port}"}
    story = tell(routes=(AlertRoute("apprise", "json://127.0.0.1:1", to_owner=True),), owners=owners)
    other.answering.clear()
    story.add("a", full(user="stuck"))
    (dispatcher,) = story.service.dispatchers
    (stuck,) = dispatcher.start_due().values()
    eventually(lambda: other.arrivals)

    story.add("b", full())
    story.now += 60  # Longer than a lease, which must have been renewed.
    dispatcher.deliver_due()

    assert (len(webhook.bodies), stuck.done(), other.arrivals) == (1, False, 1)
    other.answering.set()
    stuck.result()


def test_whoever_was_told_firing_hears_the_end_also_during_a_silence(tell, webhook):
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    story.add("n", shared(end=30))
    story.run(10)
    story.admin("POST", "silences", {"node": "n", "duration": "1h"})
    story.run(22)
    assert [status for _, _, status in webhook.story()] == ["firing", "resolved"]


@pytest.mark.parametrize("restart", [True, False])
def test_a_refused_alert_is_shown_and_is_sent_after_the_route_is_mended(tell, webhook, restart):
    webhook.status, webhook.reply = 400, b"invalid_payload at /hook/T0secret key"
    story = tell(routes=(AlertRoute("webhook", f"{webhook.url}/T0secret+key", "lab"),))
    story.add("n", shared())
    story.run(60)
    assert (webhook.arrivals, failures(story)) == (
        3,
        [(None, "the receiver answered HTTP 400 (invalid_payload at /…/… key)", 1)],
    )

    webhook.status = 200
    story.restart() if restart else story.run(600, step_s=20)
    story.run(2)
    assert (webhook.story(), failures(story)) == ([("near_oom", "warning", "firing")], [])


def test_no_end_is_sent_for_an_alert_that_the_receiver_never_took(tell, webhook):
    webhook.status = 400
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    story.add("n", shared(end=30))
    story.run(40)
    webhook.status = 200
    story.run(1200, step_s=20)
    assert (webhook.bodies, [unsent for _, _, unsent in failures(story)]) == ([], [0])


@pytest.mark.parametrize("channel", ["webhook", "apprise"])
def test_a_receiver_that_answers_too_late_gets_four_copies_at_most_and_then_the_end(tell, webhook, channel):
    url = webhook.url if channel == "webhook" else f"json://127.0.0.1:{webhook.port}"
    story = tell(routes=(AlertRoute(channel, url, timeout_s=0.2),))
    webhook.answering.clear()
    story.add("n", shared(end=7000))
    story.run(6000, step_s=200)
    assert webhook.arrivals == 4
    assert "raise the route's `timeout`" in failures(story)[0][1]

    webhook.answering.set()
    eventually(lambda: len(webhook.bodies) == 4)
    story.run(1200, step_s=200)
    assert "resolved" in json.dumps(webhook.bodies[4])


def test_a_receiver_that_asks_for_a_pause_gets_it(tell, webhook):
    webhook.status, webhook.headers = 429, {"Retry-After": "40"}
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    story.add("n", shared())
    story.run(40)
    assert webhook.arrivals == 1
    story.run(1)
    assert webhook.arrivals == 2


def test_a_failure_is_in_doctor_and_in_the_list_of_alerts(tell, lab, webhook):
    story = tell(routes=(AlertRoute("webhook", f"{webhook.url}/secret", "on-call"),))
    env = {"GPUROOM_URL": story.settings.own_url}
    assert "ok    alerts       no message is failing, on 1 route." in lab.run("doctor", env=env).stdout
    webhook.status = 503
    story.add("n", shared())
    story.run(2)

    doctor, listing = lab.run("doctor", env=env).stdout, lab.run("alerts", env=env).stderr

    assert "FAIL  alerts       Messages to route on-call have failed since" in doctor
    assert "HTTP 503. 1 alert could not be sent yet." in listing and "secret" not in doctor + listing


@pytest.mark.parametrize("seed", range(4))
def test_with_random_faults_each_firing_is_followed_by_one_end(tell, webhook, seed):
    draw = random.Random(seed)
    story = tell(routes=(AlertRoute("webhook", webhook.url, repeat_s=45),))
    for number in range(4):
        spans = [sorted(draw.sample(range(300), 2)) for _ in range(4)]
        jobs = [job(pid, draw.choice((2200, 2450)), *span, user=draw.choice("ab")) for pid, span in enumerate(spans, 2)]
        story.add(f"n{number}", card(20000, job(1, 10000 + 2400 * number, end=300), *jobs[number:]))
    for _ in range(30):
        webhook.status = draw.choice((200, 200, 503, 400))
        if draw.random() < 0.2:
            story.admin(
                "POST", "silences", {"duration": "25s", draw.choice(("node", "user")): draw.choice(("n1", "a"))}
            )
        if draw.random() < 0.05:
            story.restart()
        story.run(10, step_s=5)
    webhook.status = 200
    story.run(1500, step_s=100)

    told = defaultdict(list)
    for alert in webhook.alerts():
        if alert["labels"]["kind"] != "job_died":
            told[alert["fingerprint"]].append(alert)
    assert told and "gpuroom_unsent_notices 0.0" in story.get("/metrics")
    for alerts in told.values():
        statuses = "".join(alert["status"][0] for alert in alerts)
        assert statuses[0] + statuses[-1] == "fr" and "rr" not in statuses, statuses
        assert alerts[-1]["labels"] == alerts[-2]["labels"]


def test_a_failure_ends_a_day_after_the_last_attempt(tell, webhook):
    webhook.status = 503
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    story.add("n", shared())
    story.run(1)
    story.admin("POST", "silences", {"node": "n", "duration": "7d"})
    webhook.status = 200
    story.run(3 * 86400, step_s=7200)
    assert (webhook.arrivals, failures(story)) == (1, [])


def test_hanging_owners_do_not_delay_one_that_has_failed_before(tell, webhook, other):
    owners = {f"s{n}": f"json://127.0.0.1:{other.port}/{n}" for n in range(4)}
    owners["trainer"] = f"json://127.0.0.1:{webhook.port}"
    story = tell(routes=(AlertRoute("apprise", "json://127.0.0.1:1", to_owner=True),), owners=owners)
    webhook.status = 503
    story.add("b", full())
    story.run(1)
    webhook.status = 200
    other.answering.clear()
    for n in range(4):
        story.add(f"a{n}", full(user=f"s{n}"))
    (dispatcher,) = story.service.dispatchers
    stuck = dispatcher.start_due()
    eventually(lambda: other.arrivals == 4)
    story.now += 25
    dispatcher.deliver_due()
    got = len(webhook.bodies)
    other.answering.set()
    for each in stuck.values():
        each.result()
    assert got == 1


def test_an_old_end_does_not_follow_a_new_start(tell, webhook):
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    story.add("n", card(10000, job(1, 4600), job(2, 4500, end=20), job(3, 4500, start=100)))
    story.run(10)
    webhook.status = 400
    story.run(80, step_s=2)
    webhook.status = 200
    story.run(700, step_s=5)
    assert story.firing() and webhook.story()[-1][2] == "firing", webhook.story()


def test_a_bug_in_a_channel_is_shown_and_backs_off(tell, webhook, monkeypatch):
    calls = []
    monkeypatch.setattr(dispatcher_module, "compose", lambda *_: calls.append(None) or 1 / 0)
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    story.add("n", shared())
    story.run(60)
    assert (len(calls), "ZeroDivisionError" in failures(story)[0][1]) == (7, True)


def test_a_successful_test_message_clears_a_failure(tell, webhook):
    webhook.status = 400
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    story.add("n", shared(end=5))
    story.run(20)
    webhook.status, shown = 200, failures(story)
    story.admin("POST", "alerts/test")
    assert (len(shown), failures(story)) == (1, [])


def test_a_url_whose_targets_cannot_be_told_apart_causes_four_copies_at_most(tell, webhook):
    webhook.judge = lambda content: 404 if b"gone" in content else 200
    story = tell(routes=(AlertRoute("apprise", f"rocket://web/token@127.0.0.1:{webhook.port}/#gpus/@gone"),))
    story.add("n", shared())
    story.run(6000, step_s=200)
    assert (len(webhook.bodies), "give each a route of its own" in failures(story)[0][1]) == (4, True)


def test_a_stop_waits_for_the_message_that_is_on_its_way(tell, webhook):
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    story.add("n", shared())
    webhook.answering.clear()
    story.service.dispatchers[0].start_due()
    eventually(lambda: webhook.arrivals)
    threading.Timer(0.6, webhook.answering.set).start()
    story.restart()
    story.run(30, step_s=5)
    assert webhook.arrivals == 1


def test_a_message_is_not_repeated_if_the_database_was_away_just_after_it(tell, webhook, monkeypatch):
    story, faults = tell(routes=(AlertRoute("webhook", webhook.url),)), [too_slow()]

    def save_attempt(*arguments):
        if faults:
            raise faults.pop()
        results.save_attempt(*arguments)

    monkeypatch.setattr(dispatcher_module, "save_attempt", save_attempt)
    story.add("n", shared())
    story.run(30, step_s=5)
    assert (faults, webhook.arrivals) == ([], 1)


def test_a_replica_that_has_stalled_does_not_end_the_lease_of_the_one_that_took_over(story):
    recipient, commit = Recipient("route"), story.service.writer.commit
    stalled = commit(lambda connection: take_lease(connection, recipient, 100))
    assert commit(lambda connection: take_lease(connection, recipient, 121))
    commit(lambda connection: release_lease(connection, stalled, 122))
    assert commit(lambda connection: take_lease(connection, recipient, 123)) is None
