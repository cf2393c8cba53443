import pytest

from gpuroom_core.wire.compatibility import VERSION_HEADER
from gpuroom_service.settings import AlertRoute
from support.story import card, job

NEW_CLIENT = {VERSION_HEADER: "9.0"}
OUTCOME = {"command_key": "train", "exit_status": 1, "duration_seconds": 30}


def claim(story, user, mem, pid):
    answer = story.call("POST", "claims", {"mem": mem, "user": user, "pid": pid, "ttl_seconds": 600})
    assert answer.status == 201, answer.text
    return answer.json


def alerts(story):
    return story.call("GET", "alerts", headers=NEW_CLIENT).json["alerts"]


def add_neighbours(story, hana_end=float("inf")):
    """From the 20th second, Gil's job holds 12.4 GiB."""
    hana = job(10, 2_450, start=2, end=hana_end, user="hana", ancestors=(1_010,))
    gil = job(20, lambda at: 7_000 if at < 20 else 12_700, start=2, user="gil", ancestors=(1_020,))
    story.add("node", card(24_576, hana, gil))
    return claim(story, "hana", "14G", 1_010), claim(story, "gil", "8G", 1_020)


def test_both_owners_get_a_message_and_only_new_clients_see_the_kind(tell, webhook):
    urls = {user: f"json://127.0.0.1:{webhook.port}/{user}" for user in ("hana", "gil", "ivo")}
    story = tell(routes=(AlertRoute("apprise", "json://127.0.0.1:1/", to_owner=True),), owners=urls)
    hana, gil = add_neighbours(story)
    story.run(19)
    assert alerts(story) == []
    story.run(1)

    (alert,) = alerts(story)
    assert (alert["kind"], alert["user"], alert["claim_ids"]) == ("over_claim", "gil", [gil["id"], hana["id"]])
    story.run(5)
    assert sorted(webhook.paths) == ["/gil", "/hana"]
    assert all("(PID 20, user gil) holds 12.4 GiB" in body["message"] for body in webhook.bodies)
    assert 'kind="over_claim",severity="critical",gpu="0"' in story.get("/metrics")
    for headers, count in ((None, 0), (NEW_CLIENT, 1)):
        assert len(story.call("GET", "alerts", headers=headers).json["alerts"]) == count
        renewed = story.call("PUT", f"claims/{hana['id']}", None, hana["secret"], headers)
        assert len(renewed.json["alerts"]) == count


@pytest.mark.parametrize("released_at", [30, 35], ids=["before the agent's report", "after it"])
def test_the_server_names_the_neighbour_without_any_facts_from_the_launch(tell, released_at):
    story = tell()
    hana, _ = add_neighbours(story, hana_end=31)
    story.run(released_at)
    assert story.call("POST", f"claims/{hana['id']}/outcome", OUTCOME, hana["secret"]).status == 204
    story.run(5)

    (ended,) = story.get("processes?state=ended")["processes"]
    why = story.get(f"processes/{ended['id']}/why")
    assert (why["verdict"], why["cause"], why["exit_status"]) == ("neighbour", "claim_taken", 1)
    assert "(PID 20, user gil) held 12.4 GiB on GPU 0, although its claim was only 8.0 GiB" in why["summary"]
    assert "others left it only 11.6 GiB" in why["summary"]


def test_a_launch_learns_from_its_renewal_that_its_job_is_on_another_gpu(tell, webhook):
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    story.add("node", card(24_576, job(20, 15_000, start=2, end=30, ancestors=(1_020,))), card(24_576))
    grant = claim(story, "trainer", "20G", 1_020)
    story.run(10)

    (alert,) = story.call("PUT", f"claims/{grant['id']}", None, grant["secret"], NEW_CLIENT).json["alerts"]
    assert alert["summary"].endswith("on node GPU 0, but it was given GPU 1.")
    story.run(30)
    assert webhook.story() == [("wrong_gpu", "warning", "firing"), ("wrong_gpu", "warning", "resolved")]


def test_a_claim_that_comes_back_after_its_room_was_given_away_overbooks_the_gpu(tell, webhook):
    story = tell(routes=(AlertRoute("webhook", webhook.url, users=("ada",)),))
    story.add("node", card())
    ada = story.call("POST", "claims", {"mem": "60G", "user": "ada", "pid": 7, "ttl_seconds": 30}).json
    story.run(40)
    bo = claim(story, "bo", "60G", 8)
    assert story.call("PUT", f"claims/{ada['id']}", None, ada["secret"]).status == 200
    story.run(6)

    (alert,) = alerts(story)
    assert sorted(alert["claim_ids"]) == sorted([ada["id"], bo["id"]])
    assert story.call("DELETE", f"claims/{bo['id']}", None, bo["secret"]).status == 204
    story.run(10)
    assert webhook.story() == [("overbooked", "warning", "firing"), ("overbooked", "warning", "resolved")]


def test_a_sweep_stays_quiet_while_one_job_releases_its_claim_before_it_leaves_the_gpu(tell):
    story = tell()
    ends = [33, 99, 99, 99]
    story.add("node", card(24_576, *(job(n, 5_600, start=2, end=ends[n], ancestors=(100 + n,)) for n in range(4))))
    first, *_ = [claim(story, "trainer", "5.75G", 100 + n) for n in range(4)]
    seen = []
    for second in range(40):
        if second == 28:
            assert story.call("DELETE", f"claims/{first['id']}", None, first["secret"]).status == 204
        story.run(1)
        seen += alerts(story)
    assert seen == []
