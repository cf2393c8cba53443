"""Decide at which OOMs to search for holders. Some jobs catch an OOM at every step, and a search can take seconds."""

from __future__ import annotations

# All searches together may take one of these times, plus a share of the run.
_BUDGET_S, _REPEAT_BUDGET_S, _BUDGET_RATIO = 3.0, 0.5, 0.01
_MAX_LINES = 16


class SearchBudget:
    def __init__(self, started_at: float) -> None:
        self._started_at, self._spent_s = started_at, 0.0
        self._allocated_bytes: dict[str, int] = {}  # at the last search on each line

    def allows(self, line: str, allocated_bytes: int, now: float) -> bool:
        """The first OOM on a line is always searched, so OOMs that were caught do not hide one that ends the job."""
        earlier_bytes = self._allocated_bytes.get(line)
        if earlier_bytes is None and len(self._allocated_bytes) < _MAX_LINES:
            return True
        is_repeat = earlier_bytes is not None and abs(allocated_bytes - earlier_bytes) <= 0.1 * earlier_bytes
        return self._spent_s < (_REPEAT_BUDGET_S if is_repeat else _BUDGET_S) + _BUDGET_RATIO * (now - self._started_at)

    def spend(self, line: str, allocated_bytes: int, duration_s: float) -> None:
        self._allocated_bytes[line] = allocated_bytes
        self._spent_s += duration_s
