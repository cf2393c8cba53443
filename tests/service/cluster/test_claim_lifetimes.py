"""How long a claim lasts on the server, on a clock that the test moves."""

import pytest

from gpuroom_core.units import DAY_S, GIB
from gpuroom_service.cluster import claims
from support.launches import Machine, Network, Replicas
from support.story import card, job

OLD_RUN = {"mem": "60G", "pid": 7, "ttl_seconds": 30}  # as 512f7a3's `run` asks, which writes no claim file
KEY = {"Idempotency-Key": "a-random-key-of-this-launch-only"}


@pytest.fixture
def network(story, monkeypatch):
    return Network(monkeypatch, story)


@pytest.fixture
def machine(story, network, tmp_path):
    machine = Machine("node", tmp_path, Replicas(story), gpus=1)
    machine.report()
    yield machine
    machine.close()


def held_ids(story):
    return [claim["id"] for claim in story.get("claims")["claims"] if claim["state"] == "held"]


def test_a_job_that_is_suspended_for_a_day_keeps_its_room(story, machine):
    suspended = machine.launch(20)
    story.now += DAY_S
    story.service.tick()
    machine.report()

    assert held_ids(story) == [suspended.own.id]
    assert story.call("POST", "claims", {"mem": "20G"}).status == 409
    assert machine.launch(20, knows_server=False) is None


def test_a_killed_launch_loses_its_room_at_the_next_report_however_slowly_it_renews(story, machine, monkeypatch):
    monkeypatch.setattr(claims, "RENEWALS_PER_S", 15 / 10_000)  # One job now weighs as much as 10,000.
    killed = machine.launch(20)
    story.service.tick()
    assert killed.chooser.server.claims.renew(killed.own).ask_again_seconds > 600

    machine.kill_wrapper(killed)
    machine.report()
    assert held_ids(story) == [killed.own.id]
    machine.end(killed)
    machine.report()
    assert held_ids(story) == []


def test_a_launch_that_is_refused_after_a_lost_answer_leaves_no_claim(story, network, machine):
    unknown = machine.launch(20, knows_server=False)
    network.state = "loses answers"

    assert machine.launch(20) is None
    machine.report()
    assert held_ids(story) == [unknown.own.id]


def test_an_admin_can_release_a_claim_whose_file_is_still_there(story, machine):
    launch = machine.launch(20)
    machine.report()

    assert story.admin("DELETE", f"claims/{launch.own.id}").status == 204
    machine.report()
    assert held_ids(story) == []
    assert story.call("PUT", f"claims/{launch.own.id}", token=launch.own.secret).json["code"] == "claim_released"
    assert machine.launch(20).job


def test_a_late_outcome_needs_the_claim_s_secret_and_is_recorded_once(story, machine):
    own = machine.launch(20).own
    outcome = {"command_key": "key", "exit_status": 3, "duration_seconds": 1}
    run = {"claim_id": own.id, "user": "trainer", "outcome": outcome}

    assert story.call("POST", "runs", run | {"secret": "a guess"}).status == 403
    assert (held_ids(story), story.get("runs")["runs"]) == ([own.id], [])
    assert [story.call("POST", "runs", run | {"secret": own.secret}).status for _ in range(2)] == [204, 204]
    assert (held_ids(story), [each["exit_status"] for each in story.get("runs")["runs"]]) == ([], [3])


def test_a_drain_holds_while_the_server_is_away(story, network, machine):
    story.admin("POST", "drains", {"node": "node", "reason": "fan"})
    machine.report()
    network.state = "down"
    assert machine.launch(1) is None


def test_a_claim_without_a_file_lasts_while_the_driver_lists_its_job(story):
    jobs = []
    story.add("node", card(81920, lambda at: jobs and jobs[0](at)))
    claim = story.call("POST", "claims", OLD_RUN).json
    jobs.append(job(8, 500, end=200, claim_id=claim["id"]))

    story.run(190)
    assert story.call("POST", "claims", {"mem": "60G"}).status == 409
    story.run(20)
    assert held_ids(story) == []


def test_a_claim_without_a_file_is_not_lost_at_the_first_report_after_a_cut(story):
    story.add("node", card())
    claim = story.call("POST", "claims", OLD_RUN).json
    story.now += 40
    story.run(1)

    assert story.call("POST", "claims", {"mem": "60G"}).status == 409
    assert story.call("PUT", f"claims/{claim['id']}", token=claim["secret"]).json["state"] == "held"
    story.run(40)
    assert held_ids(story) == []


def test_a_request_with_the_same_key_gets_the_same_claim(story):
    story.add("node", card())
    first, again = (story.call("POST", "claims", {"mem": "60G"}, headers=KEY).json for _ in range(2))

    assert (again["id"], again["secret"], again["state"]) == (first["id"], first["secret"], "held")
    assert held_ids(story) == [first["id"]]
    other = story.call("POST", "claims", {"mem": "1G"}, headers=KEY)
    assert (other.status, "Use a new one" in other.json["error"]) == (422, True)


def test_a_waiter_for_any_node_holds_back_room_on_one_node(story):
    for name in "abc":
        story.add(name, card(24576))
    running = [story.call("POST", "claims", {"mem": "20G"}).json for _ in range(3)]
    waiter = story.call("POST", "claims", {"mem": "20G", "wait": True, "user": "alice"}).json
    for claim in running:
        story.call("DELETE", f"claims/{claim['id']}", token=claim["secret"])

    assert [share for gpu in story.get("gpus")["gpus"] for share in gpu["held_back"]] == [
        {"claim_id": waiter["id"], "user": "alice", "request": "20.0 GiB on 1 GPU", "held_back_bytes": 20 * GIB}
    ]
    assert [story.call("POST", "claims", {"mem": "20G"}).status for _ in range(3)] == [201, 201, 409]


def test_a_refusal_names_another_node_that_has_room(story):
    story.add("full", card(24576, job(1, 20000)))
    story.add("empty", card(24576))

    reasons = story.call("POST", "claims", {"mem": "20G", "node": "full"}).json["reasons"]

    assert reasons[-1] == "The node empty has room for this. `gpuroom pick --any-node` chooses among all nodes."
