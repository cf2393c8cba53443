"""Two server processes on one PostgreSQL database."""

import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from gpuroom_agent.sources.simulation.node import SimulatedNode
from gpuroom_core.wire.report import Batch
from support.http import request
from support.lab import TOKENS
from support.programs import eventually, free_port
from support.story import card, job


@pytest.fixture
def replicas(lab, postgres, webhook):
    url = postgres.new_database()
    return [lab.server("serve", "--db", url, "--webhook", webhook.url) for _ in range(2)]


def report(server, node):
    node.sample(time.time())
    answer = server.call("POST", "reports", msgspec.json.encode(Batch(1, [node.report(time.time())])), TOKENS["agent"])
    assert answer.status == 200, answer.text


def test_replicas_that_start_together_migrate_safely(lab, postgres):
    url, ports = postgres.new_database(), [free_port() for _ in range(4)]
    servers = [lab.start("serve", "--db", url, "--port", port) for port in ports]
    for port in ports:
        eventually(lambda port=port: request("GET", f"http://127.0.0.1:{port}/readyz").status == 200, 90)
    assert not any("Traceback" in server.log.read_text() for server in servers)


def test_claims_and_reports_through_both_never_overbook(replicas):
    node = SimulatedNode("node", [card()] * 8, 0)
    report(replicas[0], node)
    with ThreadPoolExecutor(32) as pool:
        claims = [pool.submit(replicas[turn % 2].call, "POST", "claims", {"mem": "10G"}) for turn in range(64)]
        for turn in range(20):
            report(replicas[turn % 2], node)
    answers = [claim.result() for claim in claims]

    assert Counter(answer.status for answer in answers) == {201: 56, 409: 8}
    for replica in replicas:
        assert [len(gpu["claims"]) for gpu in replica.gpus()] == [7] * 8


def test_each_alert_is_sent_once_whichever_replica_gets_the_report(replicas, webhook):
    nodes = [SimulatedNode(f"node-{number}", [card(10000, job(1, 9900))], 0) for number in range(20)]
    for node in nodes:
        node.sample(time.time())
        body = msgspec.json.encode(Batch(1, [node.report(time.time())]))
        with ThreadPoolExecutor(2) as pool:
            answers = pool.map(
                lambda replica, body=body: replica.call("POST", "reports", body, TOKENS["agent"]), replicas
            )
        assert [answer.status for answer in answers] == [200, 200]

    eventually(lambda: all("gpuroom_unsent_notices 0.0" in replica.get("/metrics") for replica in replicas))
    assert sorted(alert["labels"]["node"] for alert in webhook.alerts("near_oom")) == sorted(
        node.name for node in nodes
    )


def test_killing_a_replica_in_mid_send_loses_nothing(replicas, webhook):
    first, second = replicas
    second.stop()
    webhook.answering.clear()
    webhook.status = 500
    node = SimulatedNode("node", [card(10000, job(1, 9900)), card()], 0)
    report(first, node)
    claim = first.call("POST", "claims", {"mem": "10G"}).json
    history = first.get("history?gpu=0")["points"]
    eventually(lambda: webhook.arrivals)
    first.stop(signal.SIGKILL)
    webhook.answering.set()
    second.start()
    webhook.status = 200

    assert second.call("PUT", f"claims/{claim['id']}", token=claim["secret"]).status == 200
    assert second.get("history?gpu=0")["points"] == history != []
    assert len(eventually(lambda: webhook.alerts("near_oom"), 60)) == 1
