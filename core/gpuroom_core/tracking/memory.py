"""Track a device's memory at the full sampling rate: envelopes, the last minute's peak, and recent rises."""

from bisect import bisect_left
from itertools import pairwise
from operator import itemgetter

from msgspec import Struct, field

from gpuroom_core.tracking.envelope import WindowPeak
from gpuroom_core.wire.report import MAX_ENVELOPE_S, PEAK_WINDOW_S, Envelope

# A change smaller than this share of the GPU's memory is allocator noise, and is ignored.
MOVE_RATIO = 0.005
_CLIMB_PARTS = 4
_FEW_SAMPLES = 32


class MemoryTrack(Struct):
    used_bytes: int | None = None
    rose_at: float = 0.0  # only rises are recorded, because a fall is no risk
    rise_seen: bool = False  # while False, `rose_at` is the time of the first reading
    level_bytes: int | None = None  # the use after the last change above MOVE_RATIO
    high_bytes: int = 0  # since the last process list
    told_percent: int = 0  # the peak in the last report
    recent: WindowPeak = field(default_factory=lambda: WindowPeak(PEAK_WINDOW_S, 1))
    samples: list[tuple[float, int]] = []
    seconds: list[list[int]] = []  # [second, min, max], not yet reported

    def observe(self, at: float, used_bytes: int, usable_bytes: int) -> bool:
        """Returns whether to report at once, because this reading may fire an alert or change the room a lot."""
        second, seconds, samples = int(at), self.seconds, self.samples
        samples.append((at, used_bytes))
        if used_bytes > self.high_bytes:
            self.high_bytes = used_bytes
        if not seconds or seconds[-1][0] != second:
            seconds.append([second, used_bytes, used_bytes])
            # Count back from an earlier sample. After an outage, the ending of a job still needs the minute before it.
            if len(samples) > _FEW_SAMPLES and samples[0][0] < samples[-_FEW_SAMPLES][0] - 2 * PEAK_WINDOW_S:
                del samples[: bisect_left(samples, (samples[-_FEW_SAMPLES][0] - PEAK_WINDOW_S - 5, 0))]
        elif used_bytes == self.used_bytes:
            return False
        elif used_bytes < seconds[-1][1]:
            seconds[-1][1] = used_bytes
        elif used_bytes > seconds[-1][2]:
            seconds[-1][2] = used_bytes
        self.used_bytes = used_bytes
        self.recent.observe(at, used_bytes)
        if self.level_bytes is None or abs(used_bytes - self.level_bytes) > usable_bytes * MOVE_RATIO:
            if self.level_bytes is None or used_bytes > self.level_bytes:
                self.rose_at, self.rise_seen = at, self.level_bytes is not None
            self.level_bytes = used_bytes
        percent = 100 * used_bytes // usable_bytes
        return percent >= self.told_percent + (1 if percent >= 80 else 5)

    def take_high_bytes(self) -> int:
        high_bytes, self.high_bytes = self.high_bytes, 0
        return high_bytes

    def take_envelopes(self, uuid: str, usable_bytes: int, possible_bytes: int) -> list[Envelope]:
        """`possible_bytes` is the sum of the running jobs' peaks. A higher peak came from a job that has ended."""
        envelopes: list[Envelope] = []
        for second, low, high in self.seconds:
            last = envelopes[-1] if envelopes else None
            if last and second == last.start + len(last.min_bytes) and len(last.min_bytes) < MAX_ENVELOPE_S:
                last.min_bytes.append(low)
                last.max_bytes.append(high)
            else:
                envelopes.append(Envelope(uuid, second, [low], [high]))
        self.seconds = []
        self.told_percent = (
            100 * min(self.recent.highs[0][1], possible_bytes) // usable_bytes if self.recent.highs else 0
        )
        return envelopes

    def last_minute(self, end: float) -> list[tuple[float, int, int]]:
        return [(at, used, used) for at, used in self.samples if end - PEAK_WINDOW_S <= at <= end]

    def climb_bytes_per_s(self, now: float, usable_bytes: int) -> float | None:
        """The rate of a steady rise over the last 20 seconds or the last minute. A single jump does not count."""
        if now - self.rose_at > PEAK_WINDOW_S / _CLIMB_PARTS or (self.used_bytes or 0) < usable_bytes / 2:
            return None
        for window_s in (20, PEAK_WINDOW_S):
            part_s = window_s / _CLIMB_PARTS
            cuts = [bisect_left(self.samples, (now - ago * part_s + 1e-3, 0)) for ago in range(_CLIMB_PARTS, -1, -1)]
            points = [max(self.samples[start:end], key=itemgetter(1)) for start, end in pairwise(cuts) if start < end]
            rises = [later[1] - earlier[1] for earlier, later in pairwise(points)]
            steady = len(points) == _CLIMB_PARTS and min(rises) > 0 and max(rises) < 0.7 * sum(rises)
            if steady and sum(rises) > usable_bytes * MOVE_RATIO:
                return sum(rises) / (points[-1][0] - points[0][0])
        return None
