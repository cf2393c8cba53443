"""Limit the request rate of each caller."""

from collections.abc import Callable

from gpuroom_core.errors import RequestError

_MAX_CALLERS = 100_000


class RateLimit:
    """A token bucket for each caller."""

    def __init__(self, clock: Callable[[], float], per_s: float, burst: float) -> None:
        self._clock, self._per_s, self._burst = clock, per_s, burst
        self._buckets: dict[str, tuple[float, float]] = {}

    def spend(self, caller: str, described: str) -> None:
        now = self._clock()
        left, at = self._buckets.get(caller, (self._burst, now))
        left = min(self._burst, left + max(0.0, now - at) * self._per_s)
        if left < 1:
            message = f"Too many requests from {described}: the limit is {self._per_s:g} a second."
            raise RequestError(429, message, "rate_limited")
        if len(self._buckets) >= _MAX_CALLERS:
            self._buckets.clear()
        self._buckets[caller] = (left - 1, now)
