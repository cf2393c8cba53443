"""Analyse one GPU of a recording: its curve, its peak, and each change of its alerts."""

import math
from typing import cast

from msgspec import structs

from gpuroom_agent.analysis.backlog import Backlog
from gpuroom_agent.analysis.result import AlertLowered, AlertRaised, GpuAnalysis
from gpuroom_agent.analysis.sessions import Sessions
from gpuroom_core.alerts.engine import AlertChange, evaluate_alerts
from gpuroom_core.alerts.finding import Alert, RuleInput, alert_key
from gpuroom_core.alerts.sentences import word_finding
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.tracking.device import DeviceTrack
from gpuroom_core.tracking.envelope import LifeCurve
from gpuroom_core.wire.report import REPORT_EVERY_S, Reading
from gpuroom_core.wire.values import severity_rank

MAX_CHANGES = 1000
# Evaluating the rules takes as long as reading several samples, so the analysis does not use the agent's schedule.
# It skips a GPU while no rule can fire. If a GPU has alerts for many thousands of samples in a row, it evaluates
# every _STRIDE-th sample, with the peak of those in between, and still evaluates at once on a new high.
_STRIDE = 64
_MAX_SAMPLES_AHEAD = 5000 * _STRIDE


class GpuAnalyzer:
    def __init__(self, track: DeviceTrack, label: str, policy: AlertPolicy) -> None:
        self.label, self.samples, self.first_at = label, 0, 0.0
        self.has_more_changes = False  # some changes were omitted because of MAX_CHANGES
        self._track, self._policy = track, policy
        self._life, self._last_at, self._peak_bytes = LifeCurve(), 0.0, 0
        self.sessions, self._earlier_samples = Sessions(), 0  # the samples of the sessions that have ended
        self._firing: dict[str, Alert] = {}
        self._changes: list[tuple[float, AlertChange]] = []
        self._evaluated_at, self._evaluated_bytes, self._high_bytes = float("-inf"), 0, 0
        self._charged_samples = 0  # each evaluation adds _STRIDE
        self._backlog = Backlog(track)
        self.update_size()

    def update_size(self) -> None:
        device = self._track.device
        self._total_bytes = device.total_bytes or 0
        self._near_oom_bytes = math.ceil((device.usable_bytes or 0) * self._policy.thresholds("").near_oom_ratio)
        self._new_high_bytes = self._total_bytes // 200

    def observe(self, at: float, used_bytes: int) -> None:
        """Call this after the monitor has given the sample to the track."""
        track = self._track
        # The analysis makes no reports, so clear the endings and seconds here to keep memory bounded.
        track.endings.clear()
        track.memory.seconds.clear()
        if not self.samples:
            self.first_at = at
        self._life.observe(at, used_bytes, used_bytes)
        self._judge(at, used_bytes)

    def replay(self, times: list[float], used: list[int]) -> None:
        """A faster `observe`, for samples that the monitor has not seen. Call `catch_up` before it sees more."""
        track, first = self._track, 0
        while first < len(times) and (track.listed_at is not None or track.memory.used_bytes is None):
            track.observe_memory(times[first], used[first])
            self.observe(times[first], used[first])
            first += 1
        if first == len(times):
            return
        times, used = times[first:], used[first:]
        if self.has_more_changes:
            # No further alert would be listed, so only the curve and the peak are still needed.
            self.catch_up()
            self._life.observe_many(times, used)
            self.samples += len(times)
            self._last_at, self._peak_bytes = times[-1], max(self._peak_bytes, *used)
            return
        # Only the trend decides when the rules run. The rest of the track can wait until they do.
        is_large, unlisted = self._backlog.add(times, used, self.samples), track.unlisted
        observe_trend, judge = unlisted.trend.observe if is_large else unlisted.observe, self._judge
        # The trend mostly compares sizes. Floats hold them exactly, and compare faster than integers of this size.
        levels = cast("list[int]", list(map(float, used))) if is_large else used
        start, place = self.samples, 0
        while place < len(times):
            at, level = times[place], levels[place]
            observe_trend(at, level, level)
            place += 1
            if judge(at, used[place - 1]) and is_large and self._pass_rest(times, used, place):
                end = self.samples - start
                unlisted.trend.observe_many(times[place:end], levels[place:end])
                place = end
        if self._backlog.is_long:
            self.catch_up()

    def catch_up(self) -> None:
        self._life.observe_many(*self._backlog.apply(self.samples))

    def _pass_rest(self, times: list[float], used: list[int], first: int) -> bool:
        """After an evaluation, count the samples from `first` on that cannot cause another, if there are any."""
        rest = used[first : first + max(0, self._charged_samples - self.samples - _MAX_SAMPLES_AHEAD)]
        if not rest or not (self._firing or self._track.unlisted.trend.rising):
            return False
        high_bytes = max(rest)
        if high_bytes >= self._near_oom_bytes and high_bytes > self._evaluated_bytes + self._new_high_bytes:
            return False
        self.samples, self._last_at = self.samples + len(rest), times[first + len(rest) - 1]
        self._high_bytes, self._peak_bytes = max(self._high_bytes, high_bytes), max(self._peak_bytes, high_bytes)
        return True

    def _judge(self, at: float, used_bytes: int) -> bool:
        """Evaluate the rules if that is due, and return whether it was."""
        self.samples += 1
        self._last_at = at
        if used_bytes > self._high_bytes:
            self._high_bytes = used_bytes
            if used_bytes > self._peak_bytes:
                self._peak_bytes = used_bytes
        nearly_full = self._high_bytes >= self._near_oom_bytes
        if not (nearly_full or self._firing or self._track.processes or self._track.unlisted.trend.rising):
            self._high_bytes = self._evaluated_bytes = 0
            return False
        if (nearly_full and used_bytes > self._evaluated_bytes + self._new_high_bytes) or (
            self._charged_samples - self.samples < _MAX_SAMPLES_AHEAD
            and at - self._evaluated_at >= REPORT_EVERY_S - 0.5
        ):
            self._evaluate()
            return True
        return False

    def begin_hole(self) -> None:
        """Anything may happen in a hole, so no trend, process or alert goes on after it."""
        self._end_session()
        # The monitor holds the same track, so it is emptied in place.
        empty = DeviceTrack(self._track.device, self._track.salt)
        for name in empty.__struct_fields__:
            setattr(self._track, name, getattr(empty, name))

    def _end_session(self) -> None:
        self.catch_up()
        if self.samples == self._earlier_samples:
            return
        if self._charged_samples - self.samples >= _MAX_SAMPLES_AHEAD:
            self._evaluate()
        self.sessions.add(self._life.points, self._last_at, self.samples - self._earlier_samples, self._total_bytes)
        self._life, self._earlier_samples, self._firing = LifeCurve(), self.samples, {}
        self._evaluated_at, self._evaluated_bytes, self._high_bytes = float("-inf"), 0, 0

    def finish(self, start: float) -> GpuAnalysis:
        """The times in the result are relative to `start`."""
        self._end_session()
        raised, lowered = [], []
        for at, change in self._changes:
            finding, (before, after), at_seconds = change.finding, change.severities, round(at - start, 3)
            if after and (before is None or severity_rank(after) > severity_rank(before)):
                oom_in_s = None if finding.oom_in_s is None else round(finding.oom_in_s, 1)
                # A log has no node name, and it may have no index either.
                words = word_finding(structs.replace(finding, gpu_label=self.label), "")
                raised.append(AlertRaised(finding.kind, after, at_seconds, oom_in_s, *words))
            else:
                lowered.append(AlertLowered(finding.kind, after, at_seconds))
        return GpuAnalysis(
            int(self.label) if self.label.isdecimal() else self.label,
            self._track.device.name,
            self.samples,
            round(self.first_at - start, 3),
            round(self._last_at - start, 3),
            self._total_bytes,
            self._peak_bytes,
            self.sessions.shape(),
            raised,
            lowered,
            self.sessions.curve(self._last_at),
            *self.sessions.listed(start),
        )

    def _evaluate(self) -> None:
        if self.has_more_changes:
            return
        self.catch_up()
        now = self._last_at
        gpu = self._track.describe(now)
        gpu.peak_bytes = max(gpu.peak_bytes or 0, self._high_bytes)
        self._firing, changes = evaluate_alerts(RuleInput("", Reading([gpu]), self._policy, self._firing), now)
        if len(self._changes) < MAX_CHANGES:
            self._changes += [(now, change) for change in changes if len(set(change.severities)) > 1]
        elif changes:
            self.has_more_changes = True
        self._evaluated_at, self._evaluated_bytes, self._high_bytes = now, gpu.peak_bytes, 0
        near_oom = self._firing.get(alert_key("near_oom", gpu.device.uuid))
        if near_oom and near_oom.finding.severity == "critical":
            self._evaluated_bytes = self._total_bytes  # A new high cannot make this alert more severe.
        self._charged_samples = (
            min(max(self._charged_samples, self.samples), self.samples + _MAX_SAMPLES_AHEAD) + _STRIDE
        )
