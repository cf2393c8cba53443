"""Read a long range in parts that are small enough for this Prometheus."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpuroom_agent.sources.prometheus.api import PrometheusApi, QueryTooLarge, Series
from gpuroom_agent.sources.prometheus.selection import Selection
from gpuroom_core.errors import GpuroomError

# Prometheus allows 11,000 points for each series. Fewer keep each answer to a few MiB.
_MAX_STEPS = 3000


class Steps(NamedTuple):
    """Equal spans of time, each known by its number: the time of its end, divided by its length."""

    first: int
    last: int
    step_s: int

    @staticmethod
    def covering(start: float, end: float, step_s: int) -> "Steps":
        return Steps(int(start // step_s) + 1, -int(-end // step_s), step_s)


class RangeReader:
    def __init__(self, api: PrometheusApi) -> None:
        self._api = api
        self._max_cells: dict[int, int] = {}  # by step length: the steps times values that a query may have

    def read(self, query: Callable[[Selection], str], selection: Selection, steps: Steps) -> Iterator[Series]:
        """A series can come in several parts."""
        first, step_s = steps.first, steps.step_s
        while first <= steps.last:
            values = len(selection.values)
            count = min(_MAX_STEPS, steps.last - first + 1, self._max_cells.get(step_s, 2**62) // values)
            if not count:
                for half in selection.split(-(-values // 2)):
                    yield from self.read(query, half, steps._replace(first=first))
                return
            try:
                found = self._api.query_range(query(selection), first * step_s, (first + count - 1) * step_s, step_s)
            except QueryTooLarge as error:
                if count * values == 1:
                    fix = "That was the smallest query. Raise its --query.max-samples or --query.timeout."
                    raise GpuroomError(f"{error} {fix}") from None
                self._max_cells[step_s] = count * values // 2
                continue
            yield from found
            first += count
