"""Many alerts at once, to local receivers with the limits that Discord and Slack document."""

import json
import re
import time
from collections import Counter

import pytest
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.slack import NotifySlack

from gpuroom.config.schema import ConfigFile
from gpuroom.config.server import build_settings
from gpuroom_service.settings import AlertRoute
from support.http import request
from support.programs import eventually, free_port, need
from support.story import START, card, job, shared

DISCORD = f"https://discord.com/api/webhooks/{'1' * 18}/{'a' * 68}"
SLACK = "https://hooks.slack.com/services/T000/B000/abcdef"


@pytest.fixture
def chat(tell, webhook, monkeypatch):
    """Apprise's own code for the service, sent to the local receiver. Returns the story and the texts."""
    monkeypatch.setattr(NotifyDiscord, "notify_url", webhook.url)
    monkeypatch.setattr(NotifySlack, "webhook_url", webhook.url)
    webhook.reply = b"ok"

    def begin(url, bad_channel=None):
        story, texts, times = tell(routes=build_settings(ConfigFile(), [url], None).routes), [], []
        max_chars, max_messages, within_s = (
            (2000, 30, 60) if "discord" in url else (3000 if "blocks" in url else 4000, 1, 1)
        )

        def judge(content):
            body = json.loads(content)
            found = re.findall(r'"(?:content|text)": ("(?:[^"\\]|\\.)*")', json.dumps(body))
            text = max(map(json.loads, found), key=len)
            if bad_channel and body.get("channel") == bad_channel:
                return 404
            times.append(story.now)
            assert len(text.encode("utf-16-le")) // 2 <= max_chars
            assert sum(story.now - at < within_s for at in times) <= max_messages
            texts.append(text)
            return 200

        webhook.judge = judge
        return story, texts

    return begin


def two_jobs():
    return card(81920, job(1, 46000, name="訓練" * 7), job(2, 35000, user="other"))


@pytest.mark.parametrize("url", [DISCORD, SLACK, f"{SLACK}?blocks=yes"])
def test_168_full_gpus_are_one_message_that_fits_and_names_each(chat, webhook, url):
    story, texts = chat(url)
    for number in range(21):
        story.add(f"rack{number}", *(two_jobs() for _ in range(8)))
    story.run(4)

    (text,) = (text.replace("\\", "") for text in texts)
    in_full = re.findall(r"(rack\d+) GPU (\d) is 99% full", text)
    named = [(node, gpu) for node, gpus in re.findall(r"(rack\d+) GPU ([\d, ]+)[;.]", text) for gpu in gpus.split(", ")]
    assert (webhook.arrivals, len(in_full) >= 2, len({*in_full, *named})) == (1, True, 168)


@pytest.mark.parametrize("url", [DISCORD, SLACK])
def test_300_nodes_that_go_down_are_a_few_messages_within_the_rate_limit(chat, webhook, url):
    story, texts = chat(url)
    names = {f"gpu{number:03}.cluster.example.org" for number in range(300)}
    for name in names:
        story.add(name, card())
    story.nodes.clear()
    story.run(70)

    assert set(re.findall(r"gpu\d+\.cluster\.example\.org", " ".join(texts).replace("\\", ""))) == names
    assert 1 < len(texts) == webhook.arrivals <= 6


def test_one_alert_that_is_too_long_for_the_service_is_shortened(chat):
    story, texts = chat(DISCORD)
    names = {"name": "é" * 250, "user": "u" * 250, "pod": "p" * 250, "namespace": "n" * 250}
    story.add("n" * 250, card(10000, *(job(pid, 3300, **names) for pid in (1, 2, 3))))
    story.run(2)
    assert [text[-1] for text in texts] == ["…"]


def test_a_slack_channel_that_is_gone_causes_no_copies_in_the_other(chat):
    story, texts = chat("slack://T000/B000/abcdef/#gpus/#gone", bad_channel="#gone")
    story.add("n", shared())
    story.run(60, step_s=5)
    (failure,) = story.get("alerts/delivery")["failures"]
    assert (len(texts), failure["recipient"], failure["error"]) == (1, "#gone", "the receiver answered HTTP 404")


@pytest.mark.parametrize(("max_bytes", "most_requests"), [(102_400, 2), (10_000, 45)])
def test_a_webhook_with_a_size_limit_gets_every_alert_once(tell, database_url, webhook, max_bytes, most_requests):
    webhook.judge = lambda content: 200 if len(content) <= max_bytes else 413
    story = tell(database_url, routes=(AlertRoute("webhook", webhook.url),))
    for number in range(21):
        story.add(f"rack{number}", *(two_jobs() for _ in range(8)))
    story.run(2)

    assert len(webhook.alerts()) == len({alert["fingerprint"] for alert in webhook.alerts()}) == 168
    assert (webhook.arrivals <= most_requests, story.get("alerts/delivery")["failures"]) == (True, [])


def test_a_real_alertmanager_follows_a_storm_through_a_silence_to_its_end(tell, lab):
    (lab.folder / "alertmanager.yml").write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
    address = f"127.0.0.1:{free_port()}"
    flags = ("--config.file=alertmanager.yml", "--storage.path=alertmanager", "--cluster.listen-address=")
    story = tell(routes=(AlertRoute("alertmanager", f"http://{address}", repeat_s=60),), now=time.time() - 60)
    start = story.now - START
    jobs = (job(1, 8000, start, start + 14), job(2, lambda at: 1200 if at < start + 9 else 1900, start))
    for number in range(65):
        story.add(f"n{number}", *(card(10000, *jobs) for _ in range(8)))
    story.run(1)
    assert "no answer" in story.get("alerts/delivery")["failures"][0]["error"]

    def active():
        return Counter(alert["labels"]["severity"] for alert in request("GET", f"http://{address}/api/v2/alerts").json)

    lab.spawn(need("prometheus-alertmanager", "alertmanager"), f"--web.listen-address={address}", *flags)
    eventually(lambda: active() == {})
    story.run(5, step_s=5)
    assert active() == {"warning": 520}
    story.run(5, step_s=5)
    assert active() == {"critical": 520}
    story.admin("POST", "silences", {"node": "*"})
    story.run(5, step_s=5)
    assert active() == {}


def test_a_new_critical_alert_goes_before_the_warnings_that_wait(tell, webhook):
    webhook.status = 503
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    for n in range(50):
        story.add(f"w{n}", *(shared() for _ in range(8)))
    story.run(1)
    story.add("urgent", card(10000, job(1, 5000), job(2, 4900, user="bo")))
    webhook.status = 200
    story.run(4)
    where = [i for i, b in enumerate(webhook.bodies) if any(a["labels"]["node"] == "urgent" for a in b["alerts"])]
    assert where == [0] and len(webhook.bodies) > 1


def test_a_chat_that_asks_for_a_pause_gets_it(tell, webhook, monkeypatch):
    monkeypatch.setattr(NotifySlack, "webhook_url", webhook.url)
    webhook.status, webhook.headers = 429, {"Retry-After": "60"}
    story = tell(routes=(AlertRoute("apprise", "slack://T000/B000/abcdef/#gpus"),))
    story.add("n", shared())
    story.run(40)
    assert webhook.arrivals == 1
