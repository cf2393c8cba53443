"""The real server on a clock that the test moves, fed by scripted nodes through the real tracker."""

import threading

import msgspec

from gpuroom_agent.sources.simulation.node import SimulatedNode
from gpuroom_agent.sources.simulation.source import SimulatedGpu, SimulatedProcess
from gpuroom_core.wire.report import FORMAT_VERSION, Batch, Identity
from gpuroom_service.server import build_server, listen
from gpuroom_service.service import Service
from gpuroom_service.settings import Settings
from support.http import request
from support.lab import TOKENS
from support.programs import eventually

START = 1_800_000_000.0  # on the hour


def card(total_mib=81920, *jobs, name="NVIDIA A100-SXM4-80GB"):
    """Each job is a function from the seconds since START to a SimulatedProcess, or None while it does not run."""
    return SimulatedGpu(name, total_mib, lambda at: [found for job in jobs if (found := job(at))])


def job(pid, mib, start=0, end=float("inf"), user="trainer", busy=True, **identity):
    """`mib` is a number, or a function of the seconds since START."""
    who = Identity(pid, user, **{"name": "python", "command": "python train.py"} | identity)
    return lambda at: SimulatedProcess(who, mib(at) if callable(mib) else mib, busy) if start <= at < end else None


def full(end=float("inf"), user="trainer", **identity):
    """`near_oom` is a `warning` for its first 10 minutes."""
    return card(10000, job(1, 9900, end=end, user=user, **identity))


def shared(user="trainer", other=None, end=float("inf")):
    """`near_oom` stays at `warning` for as long as it runs."""
    return card(10000, job(1, 4600, end=end, user=user), job(2, 4500, end=end, user=other or user))


class Story:
    def __init__(self, folder, database_url=None, now=START, **settings):
        self.now, self.nodes, self._ticked_at = now, {}, 0
        self._clock_error_s = 0
        fixed = {token: role for role, token in TOKENS.items()}
        self.settings = Settings(folder, database_url, port=0, fixed_tokens=fixed, **settings)
        self.start()

    def start(self):
        listener = listen(self.settings)
        self.service = Service(self.settings, lambda: self.now, lambda: self.now - self._clock_error_s)
        self._server = build_server(self.service)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started)

    def close(self):
        self._server.should_exit = True
        self._thread.join()
        self.service.close()

    def restart(self, away_s=0):
        self.close()
        self.now += away_s
        self.start()

    def step_clock(self, by_s):
        """The server's clock jumps, but no time passes."""
        self.now, self._clock_error_s, self._ticked_at = self.now + by_s, self._clock_error_s + by_s, 0

    def add(self, name, *gpus):
        self.nodes[name] = SimulatedNode(name, gpus, START)
        self.nodes[name].sample(self.now)
        self.service.receive(Batch(FORMAT_VERSION, [self.nodes[name].report(self.now)]))
        return self.nodes[name]

    def run(self, seconds, step_s=1.0):
        """Reports bypass HTTP here, so that hours pass in seconds. Other tests cover the HTTP path."""
        for _ in range(round(seconds / step_s)):
            self.now += step_s
            reports = []
            for node in self.nodes.values():
                node.sample(self.now)
                if node.monitor.due_in_s() <= 1e-6:
                    reports.append(self.service.reports.submit(Batch(FORMAT_VERSION, [node.report(self.now)])))
            for report in reports:
                report.result()
            if self.now - self._ticked_at >= 4:
                self._ticked_at = self.now
                self.service.tick()
            for dispatcher in self.service.dispatchers:
                dispatcher.deliver_due()

    def post(self, *reports, token=TOKENS["agent"]):
        return self.call("POST", "reports", msgspec.json.encode(Batch(FORMAT_VERSION, list(reports))), token)

    def call(self, method, route, body=None, token=None, headers=None):
        path = route if route[0] == "/" else f"/api/v1/{route}"
        return request(method, self.settings.own_url + path, body, token, headers)

    def admin(self, method, route, body=None):
        return self.call(method, route, body, TOKENS["admin"])

    def get(self, route):
        answer = self.call("GET", route)
        assert answer.status == 200, answer.text
        return answer.text if route[0] == "/" else answer.json

    def firing(self):
        return sorted((alert["kind"], alert["severity"]) for alert in self.get("alerts")["alerts"])
