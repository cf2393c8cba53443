"""Limit the share of time that the sampler spends in the driver. While it is there, jobs may have to wait."""

from collections import deque

SAMPLE_EVERY_S = 0.1
_SLOWEST_SAMPLE_EVERY_S = 2.0
# The promise is 10%. The rest of it is for bursts, and for the check of whether a new process can start.
_TOTAL_RATIO, _MEMORY_RATIO = 0.075, 0.05
_BURST_S = 0.2
# With a very slow driver, the limit is exceeded so that the process lists do not become too old.
_LONGEST_PAUSE_S = 15.0


class _UsualDuration:
    """A median, so that one stall of the driver or of the machine changes nothing."""

    def __init__(self) -> None:
        self._recent_s = deque([0.0] * 5, maxlen=5)
        self.add = self._recent_s.append

    def seconds(self) -> float:
        return sorted(self._recent_s)[2]


class TimeBudget:
    """Memory reads come first. All other calls are paid for from a credit that grows with time."""

    def __init__(self, now: float) -> None:
        self.sample_every_s = SAMPLE_EVERY_S
        self._memory_reads, self._list_calls = _UsualDuration(), _UsualDuration()
        self.note_memory_reads = self._memory_reads.add  # the time for one read of every GPU
        self._credit_s, self._credited_at, self._ratio = _BURST_S, now, _TOTAL_RATIO

    def adjust(self) -> None:
        """Read memory less often if the driver is slow at it."""
        reads_s = self._memory_reads.seconds()
        self.sample_every_s = max(SAMPLE_EVERY_S, min(_SLOWEST_SAMPLE_EVERY_S, round(reads_s / _MEMORY_RATIO, 1)))
        self._ratio = _TOTAL_RATIO - min(_MEMORY_RATIO, reads_s / self.sample_every_s)

    def longest_gap_s(self) -> float:
        """Between two memory reads. None can be made during the call for a process list."""
        return max(self.sample_every_s, round(self._list_calls.seconds(), 1))

    def spend(self, took_s: float, *, on_list: bool = False) -> None:
        if on_list:
            self._list_calls.add(took_s)
        # One stall is not paid for in full. It often comes as a job ends, when the next list matters most.
        if took_s > _BURST_S:
            took_s = min(took_s, max(_BURST_S, 3 * self._list_calls.seconds()))
        self._credit_s = max(self._credit_s - took_s, -_LONGEST_PAUSE_S * self._ratio)

    def allows(self, now: float, *, urgent: bool) -> bool:
        """Routine calls leave half of the credit, so that a new or ended job is listed at once."""
        self._credit_s = min(_BURST_S, self._credit_s + (now - self._credited_at) * self._ratio)
        self._credited_at = now
        return self._credit_s > (0 if urgent else _BURST_S / 2)
