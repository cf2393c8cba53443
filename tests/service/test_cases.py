"""The demo's five cases, run through the tracker, ingest, rules, outbox and webhook."""

import pytest

from gpuroom_agent.sources.simulation import cases
from gpuroom_core.units import MIB, MINUTE_S
from gpuroom_service.settings import AlertRoute
from support.story import START


@pytest.fixture
def story(tell, webhook):
    return tell(routes=(AlertRoute("webhook", webhook.url),))


def last_postmortem(story):
    return story.get(f"processes/{story.get('processes?state=ended')['processes'][0]['id']}/why")


def test_crowded_gpu0(story, webhook):
    story.add("node", *cases.crowded_gpu0())
    story.run(3 * MINUTE_S)

    advice = story.get("advice?mem=6G")
    assert advice["cuda_visible_devices"] in ("1", "2", "3")
    assert any("GPU 0: only 0 MiB of room" in reason for reason in advice["reasons"])
    assert story.call("GET", "advice?mem=9G").status == 409
    assert {(alert["labels"]["gpu"], alert["status"]) for alert in webhook.alerts()} == {("0", "firing")}
    assert len(webhook.alerts("near_oom")) == 1
    (stray,) = webhook.alerts("stray_context")
    assert "PID 4101" in stray["annotations"]["summary"]
    assert "CUDA_VISIBLE_DEVICES=1" in stray["annotations"]["description"]


def test_slow_climb(story, webhook):
    story.now = START - 31 * MINUTE_S
    ends_at = START + 14 * MINUTE_S
    story.add("node", *cases.slow_climb())
    while not webhook.alerts("leak"):
        assert story.now < ends_at - 15 * MINUTE_S
        story.run(5, step_s=5)

    annotations = webhook.alerts("leak")[0]["annotations"]
    assert float(annotations["oom_in_seconds"]) == pytest.approx(ends_at - story.now, rel=0.15)
    assert "PID 52000" in annotations["summary"]
    assert "MiB/min" in annotations["summary"]
    story.run(ends_at - story.now + 10, step_s=5)
    assert last_postmortem(story)["verdict"] == "leak"
    assert story.firing() == []
    assert [status for _, _, status in webhook.story("leak")].count("resolved") == 1


def test_late_spike(story):
    story.now = START - 10 * MINUTE_S
    story.add("node", *cases.late_spike())
    story.run(11 * MINUTE_S, step_s=5)
    story.run(35, step_s=0.1)

    why = last_postmortem(story)
    assert why["verdict"] == "spike"
    assert max(high for ago_s, _, high in why["ending"]["recording"]["gpu_last_minute"] if ago_s < 1) == 16210 * MIB
    assert max(point["max_bytes"] for point in story.get("history?gpu=0&since=7d")["points"]) == 16210 * MIB


def test_wide_swings(story, webhook):
    story.add("node", *cases.wide_swings())
    for _ in range(60):
        story.run(1)
        assert story.call("GET", "advice?mem=5G").status == 409
    story.run(40 * MINUTE_S, step_s=4)

    assert story.call("GET", "advice?mem=5G").status == 409
    assert webhook.story() == [("near_oom", "warning", "firing")]


def test_climb_or_explosion(story, webhook):
    story.now = START - 6 * MINUTE_S
    story.add("node", *cases.climb_or_explosion())
    story.run(17 * MINUTE_S, step_s=5)
    story.run(65, step_s=0.5)

    assert last_postmortem(story)["verdict"] == "spike"
    highs = [
        point["max_bytes"] // MIB for point in story.get("history?gpu=0&since=10m")["points"] if point["max_bytes"]
    ]
    assert set(highs[:-5]) == {3300}
    assert max(highs) > 12000
    story.run(45 * MINUTE_S, step_s=5)
    (idle,) = webhook.alerts("idle_holder")
    assert (idle["labels"]["gpu"], idle["labels"]["user"]) == ("1", "sim-detect")
    assert webhook.alerts("leak") == []
