"""Play jobs through the real monitor and the real rules, on a clock that the test moves."""

from collections.abc import Callable
from dataclasses import dataclass, field

from gpuroom_agent.monitor import Monitor
from gpuroom_core.alerts.claim_use import measure_claims
from gpuroom_core.alerts.engine import evaluate_alerts
from gpuroom_core.alerts.finding import RuleInput
from gpuroom_core.alerts.sentences import word_finding
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.tracking.events import DeviceList, DeviceUnreadable, MemorySample, ProcessList, ProcessSample
from gpuroom_core.tracking.tracker import Tracker
from gpuroom_core.units import MIB
from gpuroom_core.wire.faults import Fault
from gpuroom_core.wire.report import Device, Identity

EPOCH = 1_800_000_000.0
DEFAULTS = AlertPolicy()


@dataclass
class Job:
    mib: Callable[[float], float]  # from its age in seconds
    start_s: float = 0
    end_s: float = float("inf")
    pid: int = 100
    user: str = "trainer"
    gpu: int = 0
    busy: Callable[[float], bool | None] = lambda age_s: True
    listed: bool = True
    identity: dict = field(default_factory=dict)  # more fields of its Identity

    def as_listed(self, now_s):
        age_s = now_s - self.start_s
        identity = Identity(self.pid, self.user, "python", "python train.py", **self.identity)
        return ProcessSample(f"{self.pid}/{self.start_s}", identity, round(self.mib(age_s) * MIB), self.busy(age_s))


def words(finding):
    return word_finding(finding, "node1")


@dataclass
class Change:
    at_s: float
    severity: str | None
    finding: object


class Timeline:
    """It also acts as the monitor's source."""

    def __init__(self, *jobs, total_mib=24_000, gpus=1, lists=True, policy=DEFAULTS, claims=()):
        self.claims = list(claims)
        self.jobs, self.lists, self.policy, self.now_s = list(jobs), lists, policy, 0.0
        self.firing, self.changes, self.endings, self.gpus = {}, [], [], []
        self._devices = [Device(f"GPU-{index}", index, "Card", total_mib * MIB) for index in range(gpus)]
        self._events, self._lost = [DeviceList(EPOCH, self._devices, [None] * gpus)], set()
        self.tracker = Tracker("boot")
        self._monitor = Monitor(self, self.tracker, urgent_every_s=0)
        self._monitor.poll(0)

    def now(self):
        return EPOCH + self.now_s

    def poll(self, timeout_s):
        events, self._events = self._events, []
        return events

    def send(self, *events):
        self._events += events
        self._monitor.poll(0)

    def lose_gpu(self, index):
        self._lost.add(index)
        self.send(DeviceUnreadable(index, Fault("gpu_lost")))

    def run(self, until_s, step_s=5.0, list_every=1):
        """Memory is read at each step, and the process list at every `list_every`-th."""
        steps = 0
        while self.now_s <= until_s:
            for device in [device for device in self._devices if device.index not in self._lost]:
                self.send(*self._sample(device, with_list=self.lists and steps % list_every == 0))
            if self._monitor.due_in_s() <= 1e-6:
                self._evaluate()
            self.now_s, steps = round(self.now_s + step_s, 3), steps + 1
        return self

    def changes_of(self, kind):
        return [change for change in self.changes if change.finding.kind == kind]

    def severities(self, kind):
        return [change.severity for change in self.changes_of(kind)]

    def sent(self):
        return [change for change in self.changes if change.severity in ("warning", "critical")]

    def process(self, pid=100):
        return next(process for process in self.gpus[0].processes if process.identity.pid == pid)

    def _sample(self, device, with_list):
        here = [job for job in self.jobs if job.gpu == device.index and job.start_s <= self.now_s < job.end_s]
        entries = [job.as_listed(self.now_s) for job in here]
        used_bytes = min(device.total_bytes, MIB + sum(entry.used_bytes for entry in entries))
        yield MemorySample(self.now(), device.index, used_bytes)
        if with_list:
            listed = [entry for job, entry in zip(here, entries, strict=True) if job.listed]
            yield ProcessList(self.now(), device.index, used_bytes, listed)

    def _evaluate(self):
        observation = self._monitor.take()
        self.gpus = observation.reading.gpus
        self.endings += observation.endings
        claims = measure_claims(self.gpus, self.claims, observation.at)
        inputs = RuleInput("node1", observation.reading, self.policy, self.firing, claims)
        self.firing, changes = evaluate_alerts(inputs, observation.at)
        self.changes += [
            Change(self.now_s, change.severities[1], change.finding)
            for change in changes
            if len(set(change.severities)) > 1
        ]
