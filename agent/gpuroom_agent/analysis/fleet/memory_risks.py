"""Sum up the leak and near-OOM alerts that the rules raise while one job holds memory on a GPU."""

from gpuroom_agent.analysis.fleet.place import Place
from gpuroom_agent.analysis.fleet.tally import Tally
from gpuroom_core.alerts.engine import evaluate_alerts
from gpuroom_core.alerts.finding import Alert, RuleInput, alert_key
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.wire.api import to_datetime
from gpuroom_core.wire.report import Gpu, Growth, Reading


class MemoryRisks:
    def __init__(self, policy: AlertPolicy, since: float, step_s: int) -> None:
        self.since = since
        self._policy, self._step_s, self._lowest_ratio = policy, step_s, policy.lowest_ratio()
        self._firing: dict[str, Alert] = {}
        self._place: Place | None = None
        self._peak_bytes, self._peak_at = 0, since
        self._growth: Growth | None = None
        self._oom_in_s = float("inf")
        self._leak_span: list[float] = []
        self._full_span: list[float] = []
        self._full_times, self._was_full = 0, False
        self._has_settled = self._is_risky = self._was_critical = False

    def observe(self, now: float, place: Place, gpu: Gpu) -> None:
        used_bytes = gpu.used_bytes or 0
        if used_bytes > self._peak_bytes:
            self._peak_bytes, self._peak_at = used_bytes, now
        # A label can be missing for a time, so the job's name is kept.
        if self._place is None or not self._place.jobs or (place.jobs and self._peak_at == now):
            self._place = place
        may_be_full = used_bytes >= self._lowest_ratio * (gpu.device.usable_bytes or 0)
        if not (self._firing or gpu.unlisted_growth or may_be_full):
            return  # No rule can fire, and they take more time than all the rest.
        self._firing, _ = evaluate_alerts(RuleInput(place.node, Reading([gpu]), self._policy, self._firing), now)
        leak = self._firing.get(alert_key("leak", gpu.device.uuid))
        if leak and leak.finding.severity != "info" and leak.seen_at == now and (growth := gpu.unlisted_growth):
            start = max(self.since, now - growth.seen_s)
            self._leak_span = [min([start, *self._leak_span]), now]
            self._oom_in_s = min(self._oom_in_s, growth.oom_in_s)
            self._growth = growth if not self._growth or growth.seen_s >= self._growth.seen_s else self._growth
        self._observe_fullness(now, place, self._firing.get(alert_key("near_oom", gpu.device.uuid)))

    def finish(self, tally: Tally, *, is_whole: bool) -> None:
        """`is_whole` means that the job's start and end were both seen, and no gap has cut it short."""
        if self._place and self._growth:
            start, end = self._leak_span
            # A forecast stays valid for some time after the rise has stopped.
            end = self._peak_at if start < self._peak_at < end else end
            leak = self._place.finding("leak", start, end, self._peak_bytes)
            leak.growth_bytes_per_second, leak.oom_in_seconds = round(self._growth.bytes_per_s), self._oom_in_s
            tally.add(leak)
        if self._has_settled and not self._is_risky:
            tally.steadily_full += 1
        elif self._place and self._full_span and (is_whole or self._is_risky or self._was_critical):
            miss = self._place.finding("near_miss", self._full_span[0], self._full_span[-1], self._peak_bytes)
            miss.peak_at, miss.times = to_datetime(self._peak_at), self._full_times
            tally.add(miss)

    def _observe_fullness(self, now: float, place: Place, alert: Alert | None) -> None:
        """Programs such as vLLM fill a GPU at their start on purpose. That is no near miss if it stays level."""
        is_full = alert is not None and alert.seen_at == now
        if alert and is_full:
            limits = self._policy.thresholds(place.node)
            is_started = now - self.since > limits.startup_s + limits.flat_s + 2 * self._step_s
            if alert.finding.severity == "info":
                self._has_settled |= is_started
            else:
                self._is_risky |= is_started and alert.severe_at == now
                self._was_critical |= alert.finding.severity == "critical"
                self._full_times += not (self._was_full and self._full_span)
                self._full_span = [min([now, *self._full_span]), now]
        self._was_full = is_full
