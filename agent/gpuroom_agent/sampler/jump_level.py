"""Decide how far a GPU's memory must rise to count as a jump, which needs a process list at once."""

from gpuroom_core.units import MIB
from gpuroom_core.wire.report import PEAK_WINDOW_S

JUMP_BYTES = 64 * MIB
# After this many lists in a row at new highs, memory is rising steadily, and a rise at that pace is no jump.
_RISES_IN_A_ROW = 3


class JumpLevel:
    """A jump goes above the highest use at which a list was recently read, so each peak has a list that explains it."""

    def __init__(self) -> None:
        self.jump_above_bytes = JUMP_BYTES
        self.news_above_bytes = 0  # a lower jump only returns to a level of the last minute
        self._high_bytes, self._high_at = 0, 0.0
        self._next_high_bytes = 0  # the highest use at a list since the high, which replaces it when it expires
        self._rises = 0

    def start_again(self, now: float, used_bytes: int) -> None:
        """Other processes use the GPU now, so earlier highs explain nothing."""
        self._set_high(now, used_bytes)
        self.jump_above_bytes, self.news_above_bytes, self._rises = used_bytes + JUMP_BYTES, 0, 0

    def listed(self, now: float, used_bytes: int, next_interval_ratio: float) -> None:
        """`next_interval_ratio` is the time until the next routine list, divided by the time since the last list."""
        rise_bytes = used_bytes - self._high_bytes
        self._rises = self._rises + 1 if rise_bytes > JUMP_BYTES else 0
        self._next_high_bytes = max(self._next_high_bytes, used_bytes)
        if rise_bytes >= 0:
            self._set_high(now, used_bytes)
        elif now - self._high_at > PEAK_WINDOW_S / 2:
            self.news_above_bytes = self._high_bytes + JUMP_BYTES
            self._set_high(now, self._next_high_bytes)
        # Half as much again as this pace adds until the next routine list, but at most twice the last rise.
        pace_bytes = round(rise_bytes * min(2.0, 1.5 * next_interval_ratio)) if self._rises >= _RISES_IN_A_ROW else 0
        self.jump_above_bytes = self._high_bytes + max(JUMP_BYTES, pace_bytes)

    def _set_high(self, now: float, used_bytes: int) -> None:
        self._high_bytes, self._high_at, self._next_high_bytes = used_bytes, now, 0
