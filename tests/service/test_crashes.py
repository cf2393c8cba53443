"""Real processes that are killed, disconnected, or run out of disk space."""

import http.client
import http.server
import itertools
import json
import random
import resource
import signal
import threading
import time
from datetime import datetime

import pytest

from gpuroom_core.units import MIB
from support.fakenvml import Gpu, Proc
from support.http import Receiver, request
from support.lab import TOKENS
from support.programs import eventually, free_port, need


class BadNetwork:
    """Between agent and server: loses reports and receipts, and delivers some reports again, late."""

    def __init__(self, server_url, seeded):
        self.acknowledged, self.troubled, self._late = [], True, []
        self.cut = False
        network = self

        def forward(body):
            return request("POST", f"{server_url}/api/v1/reports", body, TOKENS["agent"])

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                fate = seeded.choice(["lost", "unanswered", "repeated", "fine", "fine"]) if network.troubled else "fine"
                fate = "lost" if network.cut else fate
                if fate in ("lost", "repeated"):
                    network._late.append(body)
                if fate == "lost":
                    return
                try:
                    answer = forward(body)
                    if len(network._late) > 3 * network.troubled:
                        forward(network._late.pop(0))
                    if fate != "unanswered" and answer.status == 200:
                        network.acknowledged += json.loads(body)["reports"]
                        self.send_response(200)
                        self.end_headers()
                        self.wfile.write(answer.text.encode())
                except (OSError, http.client.HTTPException):
                    return

            def log_message(self, *_):
                pass

        self._server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        """Returns when the report in transit has been stored and recorded."""
        self._server.shutdown()
        self._server.server_close()


def highs_by_second(reports):
    highs = {}
    for envelope in (envelope for report in reports for envelope in report.get("envelopes", [])):
        for second, high in enumerate(envelope["max_bytes"], envelope["start"]):
            highs[second] = max(high, highs.get(second, 0))
    return highs


def stored_highs(server):
    points = server.get("history?gpu=0")["points"]
    return [(int(datetime.fromisoformat(point["time"]).timestamp()), point["max_bytes"]) for point in points]


def spooled(lab):
    return list((lab.folder / "data").glob("agent-*/spool/*.json"))


@pytest.mark.timeout(400)
def test_twenty_kills_and_a_bad_network_lose_and_repeat_nothing(lab):
    seeded, server, sizes_mib = random.Random(1), lab.server("serve"), itertools.count(1000, 7)
    network, kept = BadNetwork(server.url, random.Random(2)), []
    lab.driver.set([Gpu(81920)])
    agent = lab.agent("node", "--url", network.url)
    for _ in range(20):
        kills_server = seeded.random() < 0.5
        # With random timing alone, no agent might ever be killed with a report in its spool.
        network.cut = not kills_server and not kept
        for _ in range(seeded.randint(2, 4)):
            # A new job triggers a report, so each iteration produces one.
            lab.driver.set(
                [Gpu(81920, [Proc(lab.spawn("sleep", "600").pid, (size := next(sizes_mib)) + size % 2 * 500)])]
            )
            time.sleep(0.45)
        if network.cut:
            eventually(lambda: spooled(lab))
        if kills_server:
            server.stop(signal.SIGKILL)
            server.start()
        else:
            agent.kill()
            agent.wait()
            kept += [report for path in spooled(lab) for report in json.loads(path.read_bytes())["reports"]]
            agent = lab.agent("node", "--url", network.url)
    network.troubled = network.cut = False
    # On a busy machine, many agents are killed before their first report.
    eventually(lambda: len(highs_by_second(network.acknowledged)) > 20, 60)
    eventually(lambda: server.gpus() and not spooled(lab))
    agent.terminate()
    agent.wait()
    network.close()

    sent, stored = highs_by_second([*network.acknowledged, *kept]), stored_highs(server)
    assert len(sent) > 20
    assert kept
    assert stored == sorted(sent.items())
    endings = {
        ending["process"]["id"] for report in [*network.acknowledged, *kept] for ending in report.get("endings", [])
    }
    assert sorted(process["id"] for process in server.get("processes?state=ended")["processes"]) == sorted(endings)


def test_what_happened_during_an_outage_is_history_but_no_alert(lab, webhook):
    job, server = lab.job(), lab.server("serve", "--webhook", webhook.url)
    lab.driver.set([Gpu(10000)])
    lab.agent("node")
    server.gpus(1)
    server.stop(signal.SIGKILL)
    for procs, mark in (([Proc(job.pid, 9990)], str(9990 * MIB)), ([], '"endings"')):
        lab.driver.set([Gpu(10000, procs)])
        eventually(lambda mark=mark: any(mark in path.read_text() for path in spooled(lab)))
    server.start()

    eventually(lambda: max(high for _, high in stored_highs(server)) == 9990 * MIB)
    assert (server.get("alerts")["alerts"], webhook.bodies) == ([], [])


def assert_refuses_then_recovers(lab, server, break_database, restore_database):
    lab.driver.set([Gpu(10000)])
    lab.agent("node")
    server.gpus(1)
    break_database()
    lab.driver.set([Gpu(10000, unlisted_mib=7000)])
    eventually(lambda: any(str(7000 * MIB) in path.read_text() for path in spooled(lab)))
    lab.driver.set([Gpu(10000)])

    eventually(lambda: server.call("GET", "/readyz").status == 503)
    claim = server.call("POST", "claims", {"mem": "1M"})
    assert (claim.status, "database" in claim.text, server.call("GET", "/healthz").status) == (503, True, 200)
    restore_database()
    eventually(lambda: server.call("GET", "/readyz").status == 200)
    eventually(lambda: max(high for _, high in stored_highs(server)) == 7000 * MIB)
    assert "Traceback" not in server.log()


def test_a_full_disk_gives_503_and_then_recovery(lab):
    server = lab.server("serve")

    def limit_files(size_bytes):
        return lambda: resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size_bytes, resource.RLIM_INFINITY))

    assert_refuses_then_recovers(lab, server, limit_files(4096), limit_files(resource.RLIM_INFINITY))


def test_a_database_that_is_unreachable_gives_503_and_then_recovery(lab, postgres):
    server = lab.server("serve", "--db", postgres.new_database())
    assert_refuses_then_recovers(lab, server, postgres.stop, postgres.start)


def test_a_webhook_that_hangs_delays_no_other(lab, webhook):
    stuck = Receiver()
    stuck.answering.clear()
    lab.driver.set([Gpu(10000, unlisted_mib=9900)])
    server = lab.server("up", "--webhook", stuck.url, "--webhook", webhook.url)

    eventually(webhook.alerts)
    assert (stuck.bodies, "retried" in server.log()) == ([], False)
    stuck.answering.set()
    eventually(stuck.alerts)
    stuck.close()


def test_a_node_whose_clock_is_hours_off_is_named_and_its_history_is_right(lab):
    server = lab.server("serve")
    lab.driver.set([Gpu(10000)])
    (lab.folder / "sitecustomize.py").write_text("import time\nreal = time.time\ntime.time = lambda: real() + 7200")
    started = time.time()
    lab.agent("node", env={"PYTHONPATH": str(lab.folder)})

    eventually(lambda: "its clock is 2.0 h ahead of the server's" in lab.run("status").stdout)
    assert started - 2 <= stored_highs(server)[0][0] <= stored_highs(server)[-1][0] <= time.time() + 1
    assert lab.run("pick").stdout == "0\n"
    assert "FAIL  clock" in lab.run("doctor", env={"PYTHONPATH": str(lab.folder)}).stdout


def test_two_agents_under_one_name_are_named_and_only_one_counts(lab):
    server, other = lab.server("serve"), lab.new_driver("other")
    lab.driver.set([Gpu(10000)])
    other.set([Gpu(20000)] * 2)
    lab.agent("node")
    server.gpus(1)
    second = lab.agent("node", "--data", lab.folder / "other-data", driver=other)

    eventually(lambda: "Another agent already reports as 'node'" in second.log.read_text())
    assert "two agents use this name" in lab.run("status").stdout
    assert [gpu["uuid"] for gpu in server.gpus()] == [lab.driver.uuid(0)]


def test_alertmanager_gets_an_alert_its_rise_and_its_end(lab):
    (lab.folder / "alertmanager.yml").write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
    address = f"127.0.0.1:{free_port()}"
    flags = ("--config.file=alertmanager.yml", "--storage.path=alertmanager", "--cluster.listen-address=")
    lab.spawn(need("prometheus-alertmanager", "alertmanager"), f"--web.listen-address={address}", *flags)
    (lab.folder / "config.toml").write_text(f'[[routes]]\nalertmanager = "http://{address}"\n')
    first, second = lab.job(), lab.job()
    lab.driver.set([Gpu(10000, [Proc(first.pid, 9900)])])
    lab.server("up", "--config", "config.toml")

    def active():
        return [alert["labels"]["severity"] for alert in request("GET", f"http://{address}/api/v2/alerts").json]

    eventually(lambda: active() == ["warning"])
    lab.driver.set([Gpu(10000, [Proc(first.pid, 7900), Proc(second.pid, 2000)])])
    eventually(lambda: active() == ["critical"])
    lab.driver.set([Gpu(10000)])
    assert eventually(lambda: active() == [])
