"""One server under `gpuroom simulate`, with scrapes, retention, advice, claims, renewals and alerts going on."""

import argparse
import contextlib
import itertools
import json
import re
import signal
import subprocess
import threading
import time

import psutil
from rig import Table, open_lab, total_cpu_s

from gpuroom_core.placement.claims import RENEWALS_PER_TTL, RUN_TTL_S
from gpuroom_core.units import GIB, MIB
from gpuroom_service.cluster.claims import RENEWALS_PER_S
from gpuroom_service.store.history import COMPACT_AFTER_S
from support.fakenvml import Gpu
from support.http import Receiver
from support.postgres import Postgres
from support.programs import eventually

_SCRAPE_EVERY_S = 15
_RUNS_PER_NODE = 2
# Short enough that old data is deleted throughout the benchmark.
_CONFIG = '[retention]\nseconds = "1m"\nprocesses = "1m"\n'


def p99_ms(times_s):
    return 1000 * sorted(times_s)[int(len(times_s) * 0.99)]


class Users:
    """The load besides the reports. Each kind of request has a thread, and records its response times."""

    def __init__(self, lab, servers, webhook, runs):
        self._runs = itertools.cycle(runs)
        renew_every_s = max(RUN_TTL_S / RENEWALS_PER_TTL / len(runs), 1 / RENEWALS_PER_S)
        self.times_s = {"advice": [], "claim": [], "scrape": [], "alert": []}
        self.journal_age_s = self.rss_bytes = 0
        self._lab, self._servers, self._webhook, self._stop = lab, servers, webhook, threading.Event()
        tasks = (
            (self._advise_and_claim, 0.2),
            (self._scrape, _SCRAPE_EVERY_S),
            (self._trigger_alert, 3),
            (self._renew, renew_every_s),
        )
        self._threads = [threading.Thread(target=self._repeat, args=task) for task in tasks]
        for thread in self._threads:
            thread.start()

    def close(self):
        assert all(thread.is_alive() for thread in self._threads), "a request failed"
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _repeat(self, action, every_s):
        due_at = time.monotonic() + every_s
        while not self._stop.wait(max(0, due_at - time.monotonic())):
            due_at = time.monotonic() + every_s
            action(self._servers[-1])

    @contextlib.contextmanager
    def _timed(self, kind):
        started = time.perf_counter()
        yield
        self.times_s[kind].append(time.perf_counter() - started)

    def _advise_and_claim(self, server):
        """Ask about the whole cluster, which is the most expensive kind of request."""
        with self._timed("advice"):
            assert server.call("GET", "advice?mem=10G").status == 200
        with self._timed("claim"):
            claim = server.call("POST", "claims", {"mem": "10G"}).json
        server.call("DELETE", f"claims/{claim['id']}", token=claim["secret"])

    def _renew(self, server):
        claim = next(self._runs)
        assert server.call("PUT", f"claims/{claim['id']}", token=claim["secret"]).status == 200

    def _scrape(self, server):
        with self._timed("scrape"):
            assert server.call("GET", "/metrics", headers={"Accept-Encoding": "gzip"}).status == 200
        age_s = float(re.search(r"^gpuroom_journal_age_seconds (\S+)", server.get("/metrics?shards=1024"), re.M)[1])
        self.journal_age_s = max(self.journal_age_s, age_s)
        self.rss_bytes = max(self.rss_bytes, psutil.Process(server.process.pid).memory_info().rss)

    def _trigger_alert(self, _):
        """A real agent's GPU fills, and later empties."""
        for mib, status in ((9900, "firing"), (0, "resolved")):
            count = len(self._webhook.bodies)
            with self._timed("alert") if mib else contextlib.nullcontext():
                self._lab.driver.set([Gpu(10000, unlisted_mib=mib)])
                eventually(
                    lambda count=count, status=status: status in [b["status"] for b in self._webhook.bodies[count:]],
                    400,
                )


def start_runs(server):
    """The claims of jobs under `gpuroom run`. Their TTL is long, so that none expires while the others are created."""
    names = [node["node"] for node in server.get("nodes?limit=10000")["nodes"]]
    requests = ({"mem": "1G", "node": name, "user": name, "pid": 1, "ttl_seconds": 3600} for name in names)
    answers = [server.call("POST", "claims", request) for request in requests for _ in range(_RUNS_PER_NODE)]
    assert {answer.status for answer in answers} == {201}
    return [answer.json for answer in answers]


def measure(table, gpus, seconds, replicas):
    """`replicas` of 0 means SQLite."""
    with open_lab() as lab, contextlib.ExitStack() as stack:
        webhook = stack.enter_context(contextlib.closing(Receiver()))
        database = stack.enter_context(contextlib.closing(Postgres(fsync=True))).new_database() if replicas else None
        (lab.folder / "config.toml").write_text(_CONFIG)
        flags = ("serve", "--config", "config.toml", "--webhook", webhook.url)
        servers = [lab.server(*flags, env={"GPUROOM_DB": database}) for _ in range(max(1, replicas))]
        load = ("--nodes", round(gpus / 8 / len(servers)), "--duration", f"{seconds + 600}s", "--json")
        loads = [
            lab.start("simulate", "--url", server.url, "--prefix", f"sim{number}", *load, stdout=subprocess.PIPE)
            for number, server in enumerate(servers)
        ]
        time.sleep(8)
        runs = start_runs(servers[0])
        lab.driver.set([Gpu(10000)])
        lab.agent("probe")
        time.sleep(3)
        users, cpu_s = Users(lab, servers, webhook, runs), -sum(total_cpu_s(server.process) for server in servers)
        time.sleep(seconds)
        cpu_s += sum(total_cpu_s(server.process) for server in servers)
        users.close()
        for each in loads:
            assert each.poll() is None, f"the simulator stopped early: {each.log.read_text()}"
            each.send_signal(signal.SIGINT)
        summaries = [json.loads(each.communicate()[0]) for each in loads]

    behind_s, failed = max(s["most_behind_seconds"] for s in summaries), sum(s["failed"] for s in summaries)
    advice_ms, claim_ms, alert_s = (
        p99_ms(users.times_s["advice"]),
        p99_ms(users.times_s["claim"]),
        max(users.times_s["alert"]),
    )
    figures = (
        f"CPU {cpu_s / seconds:.0%} of a core; {users.rss_bytes / MIB:.0f} MiB; advice p99 {advice_ms:.0f} ms; "
        f"first advice {1000 * users.times_s['advice'][0]:.0f} ms; "
        f"claim p99 {claim_ms:.0f} ms; slowest alert {alert_s:.2f} s; "
        f"slowest scrape {max(users.times_s['scrape']):.2f} s; "
        f"reports at most {behind_s:.2f} s behind, {failed} failed; oldest journal row {users.journal_age_s:.0f} s"
    )
    keeps_up = not failed and behind_s < 5 and users.journal_age_s < 2 * COMPACT_AFTER_S
    met = keeps_up and users.rss_bytes < GIB and max(advice_ms, claim_ms) < 100 and alert_s < 2
    database_name = f"PostgreSQL, replicas: {replicas}" if replicas else "SQLite"
    table.row(f"{gpus} GPUs, {database_name}", figures, "", "no backlog, 1 GiB, 100 ms, 2 s", met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, nargs="+", default=[100, 1000, 10000])
    parser.add_argument("--replicas", type=int, nargs="+", default=[0, 1, 2], help="On PostgreSQL; 0 means SQLite.")
    parser.add_argument("--seconds", type=int, help="[default: 30; 900 for 10,000 GPUs on SQLite]")
    options, table = parser.parse_args(), Table()
    for replicas in options.replicas:
        for gpus in options.gpus:
            measure(table, gpus, options.seconds or (900 if gpus >= 10000 and not replicas else 30), replicas)
    table.finish()


if __name__ == "__main__":
    main()
