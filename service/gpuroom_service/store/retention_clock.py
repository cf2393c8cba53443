"""The time by which data expires. It follows the server's clock slowly, so that a wrong clock deletes nothing."""

from collections.abc import Callable

import sqlalchemy as sa

from gpuroom_core.units import DAY_S, MINUTE_S
from gpuroom_service.store.database import lock
from gpuroom_service.store.facts import read_fact, write_fact

# After a step of the clock, or after the server was stopped, it runs at this speed until it has caught up.
_CATCH_UP_RATIO = 2
# A clock that has made no step for this long is taken to be right.
_TRUSTED_AFTER_S = DAY_S


class RetentionClock:
    def __init__(self, clock: Callable[[], float], steady_clock: Callable[[], float]) -> None:
        self._clock, self._steady_clock = clock, steady_clock
        self._advanced_at = self._stepped_at = steady_clock()
        self._offset_s = clock() - steady_clock()

    def advance(self, connection: sa.Connection) -> float:
        lock(connection, "prune")
        now, steady = self._clock(), self._steady_clock()
        if abs(now - steady - self._offset_s) > MINUTE_S:
            self._stepped_at = steady
        trusted = read_fact(connection, "retention_time")
        if trusted is None or steady - self._stepped_at >= _TRUSTED_AFTER_S:
            trusted = now
        elif trusted < now:
            trusted = min(now, trusted + _CATCH_UP_RATIO * (steady - self._advanced_at))
        self._advanced_at, self._offset_s = steady, now - steady
        write_fact(connection, "retention_time", trusted)
        return min(now, trusted)
