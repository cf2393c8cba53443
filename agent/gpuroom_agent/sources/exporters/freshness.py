"""Judge how old an exporter's figures are. It answers from a cache, and does not say when it filled that."""

from gpuroom_agent.sources.exporters.page import HostPage
from gpuroom_core.units import MINUTE_S

MAX_AGE_S = 5 * MINUTE_S
_INTERVALS = 5


class Freshness:
    def __init__(self) -> None:
        self._figures: object = None
        self._changed_at, self._has_changed = 0.0, False
        self._intervals_s: list[float] = []

    @property
    def every_s(self) -> float | None:
        """How often the exporter collects, to judge by the shortest of the latest times between two changes."""
        return round(min(self._intervals_s)) if self._intervals_s else None

    def is_current(self, at: float, host: HostPage) -> bool:
        figures = [gpu.figures for gpu in host.gpus.values()]
        if figures != self._figures:
            if self._has_changed:
                self._intervals_s = [*self._intervals_s[1 - _INTERVALS :], at - self._changed_at]
            self._figures, self._changed_at, self._has_changed = figures, at, self._figures is not None
        if host.collected_at is not None and at - host.collected_at > MAX_AGE_S:
            return False
        # All other figures of an idle GPU can stay the same, but the energy that it has used always grows.
        return at - self._changed_at <= MAX_AGE_S or not any("energy_count" in each for each in figures)
