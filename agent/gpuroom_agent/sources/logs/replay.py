"""Play one GPU's samples through the tracker and the rules, as the agent and the server would have seen them."""

from gpuroom_agent.sources.logs.sample import ParseNotes, Sample, cannot_read
from gpuroom_core.alerts.engine import Transition, evaluate_alerts
from gpuroom_core.alerts.finding import Alert, RuleInput, alert_key
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.text import printable
from gpuroom_core.tracking.device import DeviceTrack
from gpuroom_core.tracking.envelope import LifeCurve
from gpuroom_core.units import HOUR_S, format_bytes
from gpuroom_core.wire.report import REPORT_EVERY_S, Device, Reading

MAX_TRANSITIONS = 1000
# Judging takes as long as reading several samples. So where a GPU is in trouble for many thousands of samples on
# end, it is judged on every _STRIDE-th, with the peak of those in between, and still at once on a new high.
_STRIDE = 64
_SAVED_UP = 5000 * _STRIDE
_UUID = "log"
_NEAR_OOM = alert_key("near_oom", _UUID)


class OutOfOrderError(Exception):
    """A sample is older than the one before it."""


class Replay:
    def __init__(self, first: Sample, policy: AlertPolicy, notes: ParseNotes) -> None:
        self.label, self.name = printable(first.gpu, 100), printable(first.name.strip(), 100) if first.name else None
        self.first_at = self.last_at = first.at
        self.samples = self.peak_bytes = self.total_bytes = 0
        self.life = LifeCurve()
        self.transitions: list[tuple[float, Transition]] = []
        self._policy, self._notes = policy, notes
        self._track = DeviceTrack(Device(_UUID, int(first.gpu) if first.gpu.isdecimal() else 0), salt="log")
        self._firing: dict[str, Alert] = {}
        self._near_bytes = 0.0
        self._shift_s = self._gap_s = 0.0
        self._judged_at, self._judged_bytes, self._high_bytes = first.at - REPORT_EVERY_S, 0, 0
        self._paid_until = 0  # the count of samples whose share of judging has been spent

    def observe(self, sample: Sample) -> None:
        at, used_bytes, track = sample.at + self._shift_s, sample.used_bytes, self._track
        if at < self.last_at:
            at = self._after_clock_change(at)
        if sample.total_bytes != self.total_bytes or used_bytes > self.total_bytes:
            self._measure_card(sample)
        self._gap_s, self.last_at = at - self.last_at, at
        self.samples += 1
        if used_bytes > self._high_bytes:
            self._high_bytes = used_bytes
            if used_bytes > self.peak_bytes:
                self.peak_bytes = used_bytes
        self.life.observe(at, used_bytes, used_bytes)
        track.observe_memory(at, used_bytes)
        if sample.processes is not None or track.listed_at is not None:
            track.observe_processes(at, used_bytes, sample.processes)
            track.endings.clear()
        if not self.samples % 1024:
            track.memory.seconds.clear()

        if self._high_bytes >= self._near_bytes and used_bytes > self._judged_bytes + self.total_bytes // 200:
            self._judge()
        elif not (
            self._firing or self._high_bytes >= self._near_bytes or track.processes or track.unlisted.trend.rising
        ):
            self._high_bytes = self._judged_bytes = 0
        elif at - self._judged_at >= REPORT_EVERY_S - 0.5 and self._paid_until - self.samples < _SAVED_UP:
            self._judge()

    def finish(self) -> None:
        if self._paid_until - self.samples >= _SAVED_UP:
            self._judge()

    def _judge(self) -> None:
        now = self.last_at
        gpu = self._track.describe(now)
        gpu.peak_bytes = max(gpu.peak_bytes or 0, self._high_bytes)
        self._firing, transitions = evaluate_alerts(RuleInput("", Reading([gpu]), self._policy, self._firing), now)
        if len(self.transitions) < MAX_TRANSITIONS:
            self.transitions += [(now, transition) for transition in transitions]
        elif transitions:
            self._notes.note(f"Only the first {MAX_TRANSITIONS:,} changes of GPU {self.label}'s alerts are listed.")
        self._judged_at, self._judged_bytes, self._high_bytes = now, gpu.peak_bytes, 0
        if (near := self._firing.get(_NEAR_OOM)) and near.finding.severity == "critical":
            # No new high can make it worse.
            self._judged_bytes = self.total_bytes
        self._paid_until = min(max(self._paid_until, self.samples), self.samples + _SAVED_UP) + _STRIDE

    def _measure_card(self, sample: Sample) -> None:
        if sample.used_bytes > sample.total_bytes * 1.05 or sample.reserved_bytes >= sample.total_bytes:
            used, total = format_bytes(sample.used_bytes), format_bytes(sample.total_bytes)
            raise cannot_read(f"GPU {self.label} uses {used} of a total of {total}. Check --total and --columns.")
        # A total that is the sum of used and free wobbles with their rounding.
        if abs(sample.total_bytes - self.total_bytes) > self.total_bytes // 100:
            device = self._track.device
            self.total_bytes = device.total_bytes = sample.total_bytes
            device.reserved_bytes = sample.reserved_bytes
            limits = self._policy.thresholds("")
            self._near_bytes = (sample.total_bytes - sample.reserved_bytes) * limits.near_oom_ratio

    def _after_clock_change(self, at: float) -> float:
        """`nvidia-smi` writes local time, which goes back by an hour when summer time ends."""
        on_the_hour = (at - self._shift_s) % HOUR_S <= 2 * self._gap_s
        if not (on_the_hour and 0 < at + HOUR_S - self.last_at <= 2 * self._gap_s):
            raise OutOfOrderError
        self._notes.note("The clock went back by an hour, as when summer time ends. Times run on across that.")
        self._shift_s += HOUR_S
        return at + HOUR_S
