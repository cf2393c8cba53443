from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from gpuroom_core.units import GIB
from gpuroom_service.cluster import claims
from support.lab import TOKENS
from support.story import card, job


def take(story, **request):
    return story.call("POST", "claims", request)


def renew(story, claim):
    return story.call("PUT", f"claims/{claim['id']}", token=claim["secret"])


def release(story, claim):
    return story.call("DELETE", f"claims/{claim['id']}", token=claim["secret"])


def room_gib(story):
    return round(story.get("gpus")["gpus"][0]["room_bytes"] / GIB)


def test_64_claims_at_once_never_overbook(story):
    story.add("node", *[card()] * 8)
    with ThreadPoolExecutor(64) as pool:
        answers = list(pool.map(lambda _: take(story, mem="10G"), range(64)))

    assert Counter(answer.status for answer in answers) == {201: 56, 409: 8}
    assert set(Counter(answer.json["cuda_visible_devices"] for answer in answers if answer.status == 201).values()) == {
        7
    }
    assert f" {70 * GIB}\n" in story.get("/metrics")


def test_advice_makes_no_claim(story):
    story.add("node", card(), card())
    assert [story.get("advice?mem=70G")["cuda_visible_devices"] for _ in range(3)] == ["1"] * 3


def test_a_claim_expires_unless_renewed(story):
    story.add("node", card())
    claim = take(story, mem="10G").json
    story.run(50)
    assert renew(story, claim).status == 200
    story.run(50)
    assert room_gib(story) == 69
    story.run(11)
    assert (room_gib(story), story.get("claims")["claims"], renew(story, claim).status) == (79, [], 404)


def test_only_its_secret_or_an_admin_releases_a_claim(story):
    story.add("node", card())
    first, second = (take(story, mem="10G").json for _ in range(2))
    tries = [None, TOKENS["user"], second["secret"], first["secret"], first["secret"]]

    assert [story.call("DELETE", f"claims/{first['id']}", token=token).status for token in tries] == [
        401,
        403,
        403,
        204,
        404,
    ]
    assert second["secret"] not in str([story.get("claims"), story.get("gpus")])
    assert story.admin("DELETE", f"claims/{second['id']}").status == 204
    assert room_gib(story) == 79


def test_a_job_uses_its_claim_and_releases_it_when_it_ends(story):
    story.add("node", card(81920, job(1, 6144, start=10, end=30)))
    take(story, mem="10G", user="trainer")
    story.run(20)
    assert room_gib(story) == 69
    story.run(12)
    assert room_gib(story) == 79


def test_a_wrappers_claim_survives_an_outage_of_the_server(story):
    story.add("node", card())
    claim = take(story, mem="60G", pid=1234, ttl_seconds=30).json
    story.restart(away_s=600)
    story.run(5)

    assert take(story, mem="60G").status == 409
    assert renew(story, claim).status == 200


def test_with_many_running_jobs_claims_are_renewed_less_often_and_last_longer(story, monkeypatch):
    story.add("node", card())
    claim = take(story, mem="60G", pid=1234, ttl_seconds=30).json
    unwrapped = take(story, mem="10G", ttl_seconds=30).json
    story.run(5)
    assert renew(story, claim).json["ask_again_seconds"] == 7.5

    monkeypatch.setattr(claims, "RENEWALS_PER_S", 1 / 50)  # so that one job exceeds the renewal rate
    story.run(5)
    assert [renew(story, each).json["ask_again_seconds"] for each in (claim, unwrapped)] == [50, 7.5]
    story.restart(away_s=60)
    story.run(130)
    assert room_gib(story) == 19
    story.run(15)
    assert room_gib(story) == 79


def test_a_stream_of_small_jobs_cannot_starve_a_large_one(story):
    story.add("node", card())
    running = [take(story, mem="20G", ttl_seconds=600).json for _ in range(3)]
    large = take(story, mem="70G", wait=True)
    assert (large.status, large.json["state"]) == (202, "waiting")

    small = []
    for claim in running:
        assert renew(story, large.json).json["state"] == "waiting"
        release(story, claim)
        small.append(take(story, mem="20G", wait=True).json)
        assert small[-1]["state"] == "waiting"
    assert renew(story, large.json).json["state"] == "held"
    release(story, large.json)
    assert [renew(story, claim).json["state"] for claim in small] == ["held"] * 3


def test_an_abandoned_waiting_claim_blocks_the_queue_only_briefly(story):
    story.add("node", card(81920, job(1, 30000)))
    take(story, mem="70G", wait=True)
    assert take(story, mem="10G").status == 409
    story.run(16)
    assert take(story, mem="10G").status == 201


def test_what_can_never_fit_is_not_queued(story):
    story.add("node", card())
    answer = take(story, mem="200G", wait=True)
    assert (answer.status, answer.json["code"], story.get("claims")["claims"]) == (409, "never_fits", [])


def test_claims_per_holder_have_a_limit(tell):
    story = tell()
    story.add("node", card())
    statuses = Counter(take(story, mem="1M", user="greedy").status for _ in range(claims.MAX_CLAIMS_PER_HOLDER + 1))
    assert statuses == {201: claims.MAX_CLAIMS_PER_HOLDER, 429: 1}
    assert take(story, mem="1M", user="other").status == 201


def test_a_drained_gpu_or_node_is_not_advised_until_that_is_undone(story):
    story.add("node", card(), card())

    def advice_after(**drain):
        assert story.admin("POST", "drains", {"node": "node"} | drain).status == 200
        story.run(5)
        return story.call("GET", "advice?format=text").text.strip()

    assert advice_after(gpu="1") == "0"
    assert advice_after(reason="new fans") == "-1"
    assert "drained (new fans)" in story.call("GET", "advice").text
    assert advice_after(drained=False) == "1"


def test_the_outcome_of_a_run_reaches_its_postmortem(story):
    story.add("node", card(10000, job(1, 9900, start=5, end=20)))
    claim = take(story, mem="9G", user="trainer", pid=7).json
    story.run(21)
    outcome = {"command_key": "key", "exit_status": 0, "duration_seconds": 15, "peak_bytes": GIB}
    assert story.call("POST", f"claims/{claim['id']}/outcome", outcome, claim["secret"]).status == 204

    why = story.get(f"processes/{story.get('processes')['processes'][0]['id']}/why")
    assert (why["exit_status"], why["verdict"]) == (0, "not_memory")
    assert [run["peak_bytes"] for run in story.get("runs?user=trainer&command_key=key")["runs"]] == [GIB]
