"""Track PyTorch's allocator in one process on one GPU, from the probe's samples."""

from bisect import bisect_left
from collections import deque

from gpuroom_core.tracking.climb import find_climb
from gpuroom_core.tracking.envelope import LifeCurve, as_curve
from gpuroom_core.tracking.trend import Trend, within_reach
from gpuroom_core.units import GIB
from gpuroom_core.wire.probe import AllocatorSample
from gpuroom_core.wire.report import MAX_POINTS, PEAK_WINDOW_S, Curve, Growth
from gpuroom_core.wire.run_facts import AllocatorCurves, AllocatorRecording

# A rise that is too short for the trend counts only if it is this long and this large.
_FAST_LEAK_S, _FAST_LEAK_BYTES = 6.0, GIB
_RAMP_S = 3.0  # the shortest steady rise that is noticed


class AllocatorTrack:
    def __init__(self, pid: int, gpu_label: str, gpu_uuid: str | None, first: AllocatorSample) -> None:
        self.pid, self.gpu_label, self.gpu_uuid, self.since = pid, gpu_label, gpu_uuid, first.at
        self.peak_bytes, self.allocated_at = 0, first.at  # the time of its latest allocation
        self.samples: deque[AllocatorSample] = deque([first])
        self._allocated, self._reserved, self._trend = LifeCurve(), LifeCurve(), Trend()
        self._ramp: tuple[int, int] | None = None  # the latest steady rise, and the level that it has reached
        self._freed_ramp_bytes = 0

    @property
    def latest(self) -> AllocatorSample:
        return self.samples[-1]

    @property
    def gpu_key(self) -> str:
        """The GPU's UUID, or else its label."""
        return self.gpu_uuid or self.gpu_label

    def observe(self, sample: AllocatorSample) -> None:
        at = sample.at
        if at < self.latest.at:
            return
        if sample.allocations != self.latest.allocations:
            self.allocated_at = at
        self.samples.append(sample)
        while self.samples[0].at < at - PEAK_WINDOW_S or len(self.samples) > MAX_POINTS:
            self.samples.popleft()
        self.peak_bytes = max(self.peak_bytes, sample.peak_bytes)
        self._allocated.observe(at, sample.allocated_bytes, sample.allocated_bytes)
        self._reserved.observe(at, sample.reserved_bytes, sample.reserved_bytes)
        self._trend.observe(at, sample.allocated_bytes, sample.allocated_bytes)

    def sample_at(self, at: float) -> AllocatorSample | None:
        """The last sample before this time, if that is within the last minute."""
        index = bisect_left(self.samples, at, key=lambda sample: sample.at)
        return self.samples[index - 1] if index else None

    def recording(self) -> AllocatorRecording:
        end = self.latest.at
        life = AllocatorCurves(as_curve(self._allocated.points, end), as_curve(self._reserved.points, end))
        last_minute = AllocatorCurves(self._last_minute("allocated_bytes"), self._last_minute("reserved_bytes"))
        return AllocatorRecording(self.pid, self.gpu_label, self.peak_bytes, life, last_minute, self.gpu_uuid)

    def growth_inside_cache(self, limit_bytes: int) -> Growth | None:
        """A leak that the driver cannot see, because the cache has so far had room for it."""
        found = (self._trend.growth(self.latest.at, limit_bytes), self._fast_growth(limit_bytes))
        growth = next((each for each in found if each and within_reach(each)), None)
        if growth is None:
            return None
        start = self.latest.at - growth.seen_s
        reserved_then_bytes = max((high for at, _, high in self._reserved.points if at <= start), default=0)
        visible_bytes = self.latest.reserved_bytes - max(reserved_then_bytes, self._reserved.points[0][2])
        return growth if visible_bytes < growth.bytes_per_s * growth.seen_s / 2 else None

    def _fast_growth(self, limit_bytes: int) -> Growth | None:
        """Call this every second, because it also learns which rises the job frees again."""
        level_bytes, earlier = self.latest.allocated_bytes, self.sample_at(self.latest.at - _RAMP_S)
        if self._ramp and level_bytes < self._ramp[1] - self._ramp[0] / 2:
            self._freed_ramp_bytes, self._ramp = max(self._freed_ramp_bytes, self._ramp[0]), None
        if earlier is None or level_bytes <= earlier.allocated_bytes:
            return None
        climb = find_climb([self._last_minute("allocated_bytes")], _RAMP_S, floors_only=True)
        if climb is None:
            return None
        self._ramp = climb.rise_bytes, level_bytes
        # A job that has freed such a rise before, after an evaluation or a generated text, will do so again.
        if climb.seen_s < _FAST_LEAK_S or climb.rise_bytes < max(_FAST_LEAK_BYTES, 2 * self._freed_ramp_bytes):
            return None
        return Growth(climb.bytes_per_s, climb.seen_s, max(0, limit_bytes - level_bytes) / climb.bytes_per_s)

    def _last_minute(self, field: str) -> Curve:
        points = [(sample.at, getattr(sample, field), getattr(sample, field)) for sample in self.samples]
        return as_curve(points, self.latest.at)
