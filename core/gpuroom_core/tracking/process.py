"""Track the memory of one process on one GPU, or the GPU's unlisted memory."""

from msgspec import Struct, field

from gpuroom_core.tracking.envelope import LifeCurve, WindowPeak
from gpuroom_core.tracking.events import ProcessSample
from gpuroom_core.tracking.trend import Trend
from gpuroom_core.units import GIB, MINUTE_S
from gpuroom_core.wire.report import MAX_GAPS, NO_JOB_BYTES, PEAK_WINDOW_S, Growth, Identity, Neighbour, Process

STARTUP_S = 5 * MINUTE_S
PEAK_EXPIRES_AFTER_S = 30 * MINUTE_S
# A pause between two process lists is an outage if it is longer than this, and much longer than the pause before it.
_GAP_S, _GAP_FACTOR = 15, 3


class ProcessTrack(Struct):
    id: str
    identity: Identity
    since: float
    seen_at: float
    used_bytes: int | None = None
    peak_bytes: int | None = None
    settled_peak_bytes: int = 0  # after start-up
    busy_at: float | None = None
    graphics_only: bool = False
    last_minute: list[tuple[float, int, int]] = []
    life: LifeCurve = field(default_factory=LifeCurve)
    trend: Trend = field(default_factory=Trend)
    gaps: list[tuple[float, float]] = []
    mps_server: bool = False
    has_worked: bool = False

    def observe(self, at: float, listed: ProcessSample, unseen_bytes: int) -> None:
        """`unseen_bytes` is its share of a spike that happened between two process lists."""
        self.identity, self.graphics_only, self.mps_server = listed.identity, listed.graphics_only, listed.mps_server
        if at - self.seen_at > _GAP_S and self.is_after_gap(at):
            self.gaps = [*self.gaps[1 - MAX_GAPS :], (self.seen_at, at)]
        if listed.busy is None:
            self.busy_at = None
        elif listed.busy or self.busy_at is None:
            self.busy_at, self.has_worked = at, self.has_worked or listed.busy
        if listed.used_bytes is not None:
            high_bytes = listed.used_bytes
            if unseen_bytes:
                high_bytes = max(high_bytes, self.used_bytes or 0) + unseen_bytes
            self.record(at, listed.used_bytes, high_bytes)
        self.used_bytes, self.seen_at = listed.used_bytes, at

    def is_after_gap(self, at: float) -> bool:
        usual_s = self.seen_at - self.last_minute[-2][0] if len(self.last_minute) > 1 else 0
        return at - self.seen_at > max(_GAP_S, _GAP_FACTOR * usual_s)

    def record(self, at: float, low_bytes: int, high_bytes: int) -> None:
        self.peak_bytes = max(self.peak_bytes or 0, high_bytes)
        if at - self.since > STARTUP_S:
            self.settled_peak_bytes = max(self.settled_peak_bytes, high_bytes)
        self.last_minute.append((at, low_bytes, high_bytes))
        while len(self.last_minute) > 1 and self.last_minute[1][0] <= at - PEAK_WINDOW_S:
            del self.last_minute[0]
        self.life.observe(at, low_bytes, high_bytes)
        self.trend.observe(at, low_bytes, high_bytes)

    def expected_peak_bytes(self, now: float) -> int | None:
        ignore_startup_peak = self.settled_peak_bytes and now - self.since > STARTUP_S + PEAK_EXPIRES_AFTER_S
        return self.settled_peak_bytes if ignore_startup_peak else self.peak_bytes

    def recent_peak_bytes(self) -> int:
        return max((high for _, _, high in self.last_minute), default=0)

    def describe(self, now: float, growth: Growth | None) -> Process:
        return Process(
            self.id,
            self.identity,
            age_s=round(max(0.0, now - self.since), 1),
            used_bytes=self.used_bytes,
            peak_bytes=self.peak_bytes,
            expected_peak_bytes=self.expected_peak_bytes(now),
            idle_s=None if self.busy_at is None else round(max(0.0, self.seen_at - self.busy_at), 1),
            growth=growth,
            graphics_only=self.graphics_only,
            mps_server=self.mps_server,
            never_worked=self.busy_at is not None and not self.has_worked,
        )

    def without_history(self) -> "ProcessTrack":
        """Only what `as_neighbour` needs."""
        return ProcessTrack(self.id, self.identity, self.since, self.seen_at, last_minute=self.last_minute)

    def as_neighbour(self, start: float, end: float, growth: Growth | None) -> Neighbour:
        """As a job saw it in its last minute, or in its shorter life, from `start` to `end`."""
        age_s = round(max(0.0, end - self.since), 1)
        before = [point for point in self.last_minute if point[0] <= start][-1:]
        points = before + [point for point in self.last_minute if start < point[0] <= end] or self.last_minute
        if not points:
            return Neighbour(self.identity, age_s)
        before_bytes = points[0][1] if self.since <= start else 0
        return Neighbour(self.identity, age_s, before_bytes, max(high for _, _, high in points), growth)


class UnlistedTrack(Struct):
    """The end of an unlisted job is not reported, so its recent peak is kept until the memory is almost all free."""

    since: float = 0.0
    used_bytes: int = 0
    large_at: float | None = None
    recent: WindowPeak = field(default_factory=lambda: WindowPeak(PEAK_EXPIRES_AFTER_S, 10))
    trend: Trend = field(default_factory=Trend)

    def observe(self, at: float, low_bytes: int, high_bytes: int) -> None:
        if high_bytes < NO_JOB_BYTES:
            if self.used_bytes >= NO_JOB_BYTES or self.large_at is not None:
                self.forget()
            self.since = at
        else:
            if high_bytes >= GIB:
                if self.large_at is None:
                    self.since = at
                self.large_at = at
            elif self.large_at is not None and at - self.large_at > MINUTE_S:
                self.forget()
            self.trend.observe(at, low_bytes, high_bytes)
        self.used_bytes = low_bytes
        self.recent.observe(at, high_bytes)

    def stays_large(self, used: list[int]) -> bool:
        """Whether these samples begin and end no job. Then `observe_large` can take them, after the trend has."""
        return self.large_at is not None and min(used) >= GIB

    def observe_large(self, times: list[float], used: list[int]) -> None:
        self.large_at, self.used_bytes = times[-1], used[-1]
        self.recent.observe_many(times, used)

    def forget(self) -> None:
        self.large_at, self.trend = None, Trend()
        self.recent.highs.clear()
