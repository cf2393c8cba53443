"""Claims through outages, suspensions and kills, with real wrappers, jobs, agents and servers."""

import json
import os
import resource
import signal
import subprocess
import sys
import time

import pytest

from gpuroom_core.units import GIB
from support.fakenvml import Gpu
from support.programs import eventually, free_port
from support.proxy import LOST

JOB = "import os, sys; print(os.getpid(), flush=True); sys.exit(int(input()))"


@pytest.fixture(autouse=True)
def one_gpu(lab):
    lab.driver.set([Gpu(81920)])


def launch(lab, *flags, env=None):
    """`run --mem 60G`, with a job that prints its PID, and ends with the status that it reads."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return lab.start("run", "--mem", "60G", *flags, "--", sys.executable, "-S", "-c", JOB, env=env, **pipes)


def started(wrapper):
    wrapper.job_pid = int(wrapper.stdout.readline())
    return wrapper


def waiting(wrapper):
    eventually(lambda: "Waiting." in wrapper.log.read_text())
    return wrapper


def has_room(lab, env=None):
    result = lab.run("pick", "--mem", "60G", "--no-claim", env=env)
    assert result.returncode in (0, 4), result.stderr
    return result.returncode == 0


def no_server():
    return {"GPUROOM_URL": f"http://127.0.0.1:{free_port()}"}


def claimed_gib(server):
    return [claim["claimed_bytes"] / GIB for claim in server.get("claims")["claims"] if claim["state"] == "held"]


def cluster(lab):
    server = lab.server("serve")
    lab.agent("node")
    server.gpus(1)
    return server


def test_a_job_that_starts_and_one_that_ends_during_an_outage_both_reach_the_server(lab):
    server = cluster(lab)
    first = started(launch(lab))
    server.stop(signal.SIGKILL)
    assert not has_room(lab)

    first.communicate("3\n", timeout=60)
    second = started(launch(lab))
    server.start()
    eventually(lambda: [run["exit_status"] for run in server.get("runs")["runs"]] == [3])
    eventually(lambda: claimed_gib(server) == [60])
    assert server.call("POST", "claims", {"mem": "60G"}).status == 409

    second.communicate("0\n", timeout=60)
    assert [run["exit_status"] for run in server.get("runs")["runs"]] == [0, 3]
    eventually(lambda: has_room(lab))


def test_a_waiter_whose_server_has_died_starts_when_the_room_is_free(lab):
    server = cluster(lab)
    first = started(launch(lab))
    second = waiting(launch(lab, "--wait"))
    eventually(lambda: list((lab.folder / "claims").glob("*.server1")))
    server.stop(signal.SIGKILL)

    first.communicate("0\n", timeout=60)

    assert not has_room(lab)  # The waiter has kept its place.
    started(second).communicate("5\n", timeout=60)
    assert second.returncode == 5


def test_a_private_server_and_a_user_without_one_see_each_others_claims(lab):
    server = cluster(lab)
    for own, other in ((None, no_server()), (no_server(), None)):
        wrapper = started(launch(lab, env=own))
        assert lab.run("run", "--mem", "60G", "--", "true", env=other).returncode == 4
        wrapper.communicate("0\n", timeout=60)
        eventually(lambda: not claimed_gib(server))

    assert server.call("POST", "claims", {"mem": "60G"}).status == 201
    eventually(lambda: not has_room(lab, no_server()))


def test_a_suspended_job_keeps_its_room_after_its_claim_has_expired(lab, tell):
    story = tell(now=time.time())
    lab.env["GPUROOM_URL"] = story.settings.own_url
    lab.agent("node")
    eventually(lambda: story.get("gpus")["gpus"])
    suspended = started(launch(lab))
    os.killpg(suspended.pid, signal.SIGSTOP)

    # As if ten minutes had passed. The file is changed in place, so that it stays locked.
    (path,) = (lab.folder / "claims").glob("*.claim1")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"expires_at": time.time() - 600}))
    story.now += 600
    eventually(lambda: story.get("nodes")["nodes"][0]["up"])
    assert story.call("POST", "claims", {"mem": "60G"}).status == 409
    assert not has_room(lab, no_server())

    waiter = waiting(launch(lab, "--wait"))
    os.killpg(suspended.pid, signal.SIGCONT)
    suspended.communicate("0\n", timeout=60)
    started(waiter)
    assert claimed_gib(story) == [60]


def test_after_kill_9_the_claim_ends_with_the_job_and_not_with_its_timer(lab, tell):
    story = tell(now=time.time())  # Its clock stands still, so no claim expires.
    lab.env["GPUROOM_URL"] = story.settings.own_url
    lab.agent("node")
    eventually(lambda: story.get("gpus")["gpus"])
    wrapper = started(launch(lab))
    eventually(lambda: any('"job"' in path.read_text() for path in (lab.folder / "claims").glob("*.claim1")))

    wrapper.kill()
    wrapper.wait()
    assert not has_room(lab)
    assert not has_room(lab, no_server())

    os.kill(wrapper.job_pid, signal.SIGKILL)
    eventually(lambda: not claimed_gib(story))
    assert has_room(lab, no_server())


def test_launches_through_two_replicas_and_without_a_server_never_overbook(lab, postgres):
    url = postgres.new_database()
    replicas = [lab.server("serve", "--db", url) for _ in range(2)]
    lab.agent("node")
    replicas[0].gpus(1)
    environments = [*({"GPUROOM_URL": replica.url} for replica in replicas), no_server()] * 2

    wrappers = [launch(lab, env=env) for env in environments]

    assert sum(bool(wrapper.stdout.readline()) for wrapper in wrappers) == 1
    eventually(lambda: all(claimed_gib(replica) == [60] for replica in replicas))


@pytest.mark.parametrize("flags", [(), ("--node", "node")])
def test_a_request_whose_answer_is_lost_takes_one_claim(lab, proxy, flags):
    lab.env["GPUROOM_NODE"] = "node"
    server = cluster(lab)
    relay, lost = proxy(server.url), []

    def lose_first_grant(route, body):
        if route != "claims" or lost:
            return body
        lost.append(body["id"])
        return LOST

    relay.change_answer = lose_first_grant
    wrapper = started(launch(lab, *flags, env={"GPUROOM_URL": relay.url}))

    assert [claim["id"] for claim in server.get("claims")["claims"]] == lost
    wrapper.communicate("0\n", timeout=60)
    assert [run["id"] for run in server.get("runs")["runs"]] == lost


def test_the_outcome_of_a_job_that_ends_while_the_server_hangs_arrives_later(lab):
    server = cluster(lab)
    wrapper = started(launch(lab))
    server.process.send_signal(signal.SIGSTOP)
    wrapper.communicate("7\n", timeout=60)
    assert wrapper.returncode == 7

    server.process.send_signal(signal.SIGCONT)
    eventually(lambda: [run["exit_status"] for run in server.get("runs")["runs"]] == [7])
    eventually(lambda: not claimed_gib(server))


def test_a_waiter_without_a_server_waits_on_through_a_full_disk(lab):
    running = started(launch(lab))
    waiter = lab.start("run", "--mem", "60G", "--wait", "--", "true", stderr=subprocess.PIPE, text=True)
    assert any("Waiting." in line for line in waiter.stderr)

    resource.prlimit(waiter.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    assert "Free some space on that disk. The request keeps waiting." in next(
        line for line in waiter.stderr if "warning" in line
    )
    resource.prlimit(waiter.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    running.communicate("0\n", timeout=60)
    assert waiter.wait(60) == 0


@pytest.mark.parametrize("has_server", [True, False])
def test_status_says_what_is_held_back_and_for_whom(lab, has_server):
    if has_server:
        cluster(lab)
    started(launch(lab))
    waiting(launch(lab, "--wait", "--mem", "75G"))

    (gpu,) = json.loads(lab.run("status", "--json").stdout)["gpus"]
    (share,) = gpu["held_back"]
    assert (share["request"], share["held_back_bytes"]) == ("75.0 GiB on 1 GPU", pytest.approx(15 * GIB, rel=0.01))
    shown = lab.run("status").stdout
    assert f"15.0 GiB  held back for {share['user']}, who waits for 75.0 GiB on 1 GPU" in shown
    assert "room   4.2" in shown
