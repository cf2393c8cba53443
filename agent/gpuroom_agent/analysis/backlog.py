"""Hold back a GPU's samples, and give them to its track at once, with the same effect on the alerts as one by one."""

from bisect import bisect_left

from gpuroom_core.tracking.device import DeviceTrack
from gpuroom_core.tracking.memory import MOVE_RATIO
from gpuroom_core.wire.report import PEAK_WINDOW_S

# The track keeps the samples of its peak window, and rounds their times to a second.
_KEPT_S = PEAK_WINDOW_S + 2
_LONG_SAMPLES = 4096


class Backlog:
    """For a track that has had a sample and has no process list. Samples are numbered as the analyzer counts them."""

    def __init__(self, track: DeviceTrack) -> None:
        self._track = track
        self._times, self._used = list[float](), list[int]()
        self._first = 0  # the number of the oldest sample that waits
        self._large_from = 0  # from this number on, the unlisted track waits too, except for its trend

    @property
    def is_long(self) -> bool:
        return len(self._times) > _LONG_SAMPLES

    def add(self, times: list[float], used: list[int], first: int) -> bool:
        """The caller gives each sample to the trend if this returns True, and else to the whole unlisted track."""
        if not self._times:
            self._first = self._large_from = first
        is_large = self._track.unlisted.stays_large(used)
        if not is_large:
            self._apply_large(len(self._times))
            self._large_from = first + len(times)
        self._times += times
        self._used += used
        return is_large

    def apply(self, end: int) -> tuple[list[float], list[int]]:
        """Give the track the samples before the number `end`, and return them."""
        count = end - self._first
        times, used = self._times[:count], self._used[:count]
        if times:
            self._apply_large(count)
            self._apply_memory(times, used)
            del self._times[:count], self._used[:count]
            self._first = end
        return times, used

    def _apply_large(self, count: int) -> None:
        start = max(0, self._large_from - self._first)
        if start < count:
            self._track.unlisted.observe_large(self._times[start:count], self._used[start:count])

    def _apply_memory(self, times: list[float], used: list[int]) -> None:
        """Of a sample from before its peak window, the track would remember only whether it was a rise."""
        memory, usable_bytes = self._track.memory, self._track.device.usable_bytes or 1
        recent = bisect_left(times, times[-1] - _KEPT_S)
        level_bytes, move_bytes, rose_at = memory.level_bytes or 0, int(usable_bytes * MOVE_RATIO), None
        for at, used_bytes in zip(times[:recent], used, strict=False):
            change_bytes = used_bytes - level_bytes
            if change_bytes > move_bytes:
                level_bytes, rose_at = used_bytes, at
            elif change_bytes < -move_bytes:
                level_bytes = used_bytes
        memory.level_bytes = level_bytes
        if rose_at is not None:
            memory.rose_at, memory.rise_seen = rose_at, True
        for at, used_bytes in zip(times[recent:], used[recent:], strict=True):
            memory.observe(at, used_bytes, usable_bytes)
        memory.seconds.clear()
