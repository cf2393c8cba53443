"""The periodic work that keeps the database small: compact the journal, and delete what has expired."""

import time
from collections.abc import Callable

import sqlalchemy as sa

from gpuroom_core.units import MINUTE_S
from gpuroom_service.settings import Retention
from gpuroom_service.store.history import COMPACT_AFTER_S, compact_oldest, is_compaction_due
from gpuroom_service.store.retention import prune
from gpuroom_service.store.retention_clock import RetentionClock
from gpuroom_service.store.writer import Writer

TICK_S = 3.0
_BUDGET_S = 2.0
_COMPACTIONS_PER_COMMIT = 8


class Housekeeping:
    """It uses small transactions and has a time budget, so that a large backlog does not delay the heartbeat."""

    def __init__(
        self, writer: Writer, retention: Retention, clock: Callable[[], float], steady_clock: Callable[[], float]
    ) -> None:
        self._writer, self._retention, self._clock = writer, retention, clock
        self._retention_clock = RetentionClock(clock, steady_clock)
        self._pruned_at = self._trusted_now = 0.0

    def run(self, journal_age_s: float, node_count: int) -> None:
        deadline = time.monotonic() + _BUDGET_S
        while abs(self._clock() - self._pruned_at) > MINUTE_S and time.monotonic() < deadline:
            if not self._writer.commit(self._prune_some):
                self._pruned_at = self._clock()
        if is_compaction_due(journal_age_s):
            self._compact(node_count)

    def _prune_some(self, connection: sa.Connection) -> bool:
        self._trusted_now = self._retention_clock.advance(connection)
        return prune(connection, self._trusted_now, self._retention)

    def _compact(self, node_count: int) -> None:
        """Nodes that started together are due together. Spread them over time, unless the backlog is large."""
        deadline, quota = time.monotonic() + _BUDGET_S, 4 + 2 * node_count * TICK_S / COMPACT_AFTER_S

        def compact_some(connection: sa.Connection) -> bool:
            """Returns whether to go on. Nodes share the journal's pages, so one commit for several writes less."""
            nonlocal quota
            for _ in range(_COMPACTIONS_PER_COMMIT):
                waited_s = compact_oldest(connection, self._clock(), self._trusted_now, self._retention)
                quota -= 1
                if waited_s is None or (quota <= 0 and waited_s < 2 * COMPACT_AFTER_S):
                    return False
                if self._writer.has_waiting_tasks():
                    break
            return True

        while time.monotonic() < deadline and self._writer.commit(compact_some):
            pass
