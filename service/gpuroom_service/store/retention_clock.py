"""The time by which data expires. It follows the server's clock slowly, so that a wrong clock deletes nothing."""

from collections.abc import Callable

import sqlalchemy as sa

from gpuroom_core.units import DAY_S
from gpuroom_service.store.database import lock
from gpuroom_service.store.facts import read_fact, write_fact

# After a step of the clock, or after the server was stopped, it runs at this speed until it has caught up.
_CATCH_UP_RATIO = 2
# A reading of the clock is trusted once servers have run for this long without the clock going back behind it.
_TRUSTED_AFTER_S = DAY_S


class RetentionClock:
    def __init__(self, clock: Callable[[], float], steady_clock: Callable[[], float]) -> None:
        self._clock, self._steady_clock = clock, steady_clock
        self._advanced_at = steady_clock()

    def advance(self, connection: sa.Connection) -> float:
        lock(connection, "prune")
        now, steady = self._clock(), self._steady_clock()
        passed_s, self._advanced_at = steady - self._advanced_at, steady
        trusted = read_fact(connection, "retention_time") or now
        reading, run_s = read_fact(connection, "clock_reading") or now, read_fact(connection, "clock_run_s") or 0.0
        trusted = max(trusted, min(now, trusted + _CATCH_UP_RATIO * passed_s))
        run_s += passed_s
        if now >= reading and run_s >= _TRUSTED_AFTER_S:
            trusted = max(trusted, reading)
        if now < reading or run_s >= _TRUSTED_AFTER_S:
            reading, run_s = now, 0.0
        write_fact(connection, "retention_time", trusted)
        write_fact(connection, "clock_reading", reading)
        write_fact(connection, "clock_run_s", run_s)
        return min(now, trusted)
