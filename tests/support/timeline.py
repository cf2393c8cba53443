"""Play jobs through the real tracker and the real rules, on a clock that only counts."""

from collections.abc import Callable
from dataclasses import dataclass

from gpuroom_core.alerts.engine import evaluate_alerts
from gpuroom_core.alerts.finding import RuleInput
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.tracking.process import ProcessSample
from gpuroom_core.tracking.tracker import Tracker
from gpuroom_core.units import MIB
from gpuroom_core.wire.report import REPORT_EVERY_S, Device, Identity, Reading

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

    def as_listed(self, now_s):
        age_s = now_s - self.start_s
        identity = Identity(self.pid, self.user, "python", "python train.py")
        return ProcessSample(f"{self.pid}/{self.start_s}", identity, round(self.mib(age_s) * MIB), self.busy(age_s))


@dataclass
class Change:
    at_s: float
    severity: str | None
    finding: object


class Timeline:
    def __init__(self, *jobs, total_mib=24_000, gpus=1, lists=True, policy=DEFAULTS):
        self.jobs, self.lists, self.policy = list(jobs), lists, policy
        self.tracker = Tracker("boot")
        devices = [Device(f"GPU-{index}", index, "Card", total_mib * MIB) for index in range(gpus)]
        self.tracks = self.tracker.observe_devices(EPOCH, devices)
        self.now_s, self._judged_s = 0.0, -REPORT_EVERY_S
        self.firing, self.changes, self.endings, self.gpus = {}, [], [], []

    def run(self, until_s, step_s=5.0, list_every=1):
        """Memory is read at each step, and the process list at every `list_every`-th."""
        steps = 0
        while self.now_s <= until_s:
            for track in self.tracks:
                self._sample(track, with_list=self.lists and steps % list_every == 0)
            if self.now_s - self._judged_s >= REPORT_EVERY_S or self.tracker.is_report_due():
                self._report()
            self.now_s, steps = round(self.now_s + step_s, 3), steps + 1
        return self

    def told(self, kind):
        return [change for change in self.changes if change.finding.kind == kind]

    def severities(self, kind):
        return [change.severity for change in self.told(kind)]

    def sent(self):
        return [change for change in self.changes if change.severity in ("warning", "critical")]

    def process(self, pid=100):
        return next(process for process in self.gpus[0].processes if process.identity.pid == pid)

    def _sample(self, track, with_list):
        here = [job for job in self.jobs if job.gpu == track.device.index and job.start_s <= self.now_s < job.end_s]
        entries = [job.as_listed(self.now_s) for job in here]
        used_bytes = min(track.device.total_bytes, MIB + sum(entry.used_bytes for entry in entries))
        track.observe_memory(EPOCH + self.now_s, used_bytes)
        if with_list:
            listed = [entry for job, entry in zip(here, entries, strict=True) if job.listed]
            track.observe_processes(EPOCH + self.now_s, used_bytes, listed)

    def _report(self):
        now, self._judged_s = EPOCH + self.now_s, self.now_s
        self.gpus = self.tracker.describe(now)
        self.endings += self.tracker.take_history()[1]
        self.firing, transitions = evaluate_alerts(
            RuleInput("node1", Reading(self.gpus), self.policy, self.firing), now
        )
        self.changes += [Change(self.now_s, change.after, change.alert.finding) for change in transitions]
