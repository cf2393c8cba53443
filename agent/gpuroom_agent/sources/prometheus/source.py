"""A stretch of one device's history as a source."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuroom_agent.sources.exporters.exported_gpu import ExportedGpu
from gpuroom_agent.sources.exporters.node_events import HELD_BYTES, NodeEvents
from gpuroom_agent.sources.prometheus.device_history import NO_JOB, Row, Rows
from gpuroom_core.tracking.events import Event, SamplerHealth
from gpuroom_core.wire.report import ScheduledJob

# It stands for whoever holds memory on a GPU that has no job label, so that the tracker follows that too.
NAMELESS_JOB = ScheduledJob(name="no job label")


class _Moment(NamedTuple):
    at: float
    rows: Sequence[Row]
    used_bytes: float


class HistorySource:
    """Only the lowest and highest use of each step are known. One is put in its middle, and one at its end.

    Each poll ends with a moment that the alert rules must see.
    """

    def __init__(self, stretch: Sequence[tuple[int, Rows]], usable_bytes: int, step_s: int) -> None:
        self.node, self._now = "", 0.0
        self._usable_bytes, self._node_events = usable_bytes, NodeEvents(NAMELESS_JOB)
        self._polls = _polls(stretch, step_s)
        self._first: list[Event] = [SamplerHealth(step_s, exporter="Prometheus")]

    def now(self) -> float:
        return self._now

    def poll(self, timeout_s: float) -> list[Event] | None:
        if (moments := next(self._polls, None)) is None:
            return None
        events, self._first = self._first, []
        for self._now, rows, used_bytes in moments:
            labelled = rows[-1].labelled
            gpu = ExportedGpu(
                labelled.identity, dict(rows[0].highs), [job for row in rows if (job := row.labelled.job)]
            )
            for row in rows[1:]:
                for quantity, value in row.highs.items():
                    gpu.add(quantity, value)
            gpu.figures["used_bytes"] = min(used_bytes, self._usable_bytes)
            gpu.figures["total_bytes"], self.node = self._usable_bytes, labelled.node
            events += self._node_events.events(self._now, [gpu])
        return events

    def close(self) -> None:
        pass


def _polls(stretch: Sequence[tuple[int, Rows]], step_s: int) -> Iterator[list[_Moment]]:
    earlier_low_bytes = 0.0
    for position, (step, rows) in enumerate(stretch):
        middle, end = (step - 0.5) * step_s, step * step_s
        before, after = stretch[max(0, position - 1)][1], stretch[min(len(stretch) - 1, position + 1)][1]
        if len(rows) > 1 or rows.keys() != before.keys():
            rows = _without_inherited_memory(rows, before, after)
        first = second = [rows[key] for key in sorted(rows)]
        if len(rows) > 1:
            first = [rows[key] for key in sorted(rows) if key in before or key not in after] or first
            second = [rows[key] for key in sorted(rows) if key in after] or second
        low_bytes, high_bytes = max(row.low_bytes for row in second), max(row.high_bytes for row in second)
        if first != second:  # A job has ended or begun in this step, and each must get only its own peak.
            yield [_Moment(middle, first, max(row.high_bytes for row in first))]
            yield [_Moment(end, second, high_bytes)]
        elif low_bytes == high_bytes:
            yield [_Moment(end, second, high_bytes)]
        elif low_bytes < earlier_low_bytes / 2:  # The peak came before the fall, as when a job dies.
            yield [_Moment(middle, second, high_bytes)]
            yield [_Moment(end, second, low_bytes)]
        else:
            yield [_Moment(middle, second, low_bytes), _Moment(end, second, high_bytes)]
        earlier_low_bytes = low_bytes


def _without_inherited_memory(rows: Rows, before: Rows, after: Rows) -> Rows:
    """The exporter's cache can put the last figure of one job under the label of the next."""
    ended = [row for earlier in (before, rows) for key, row in earlier.items() if key not in after and key != NO_JOB]
    old_bytes, result = max((row.high_bytes for row in ended), default=0), dict(rows)
    for key, row in rows.items():
        if key not in before and key in after and max(HELD_BYTES, after[key].high_bytes) < row.high_bytes <= old_bytes:
            high_bytes = after[key].high_bytes
            result[key] = Row(row.labelled, row.highs | {"used_bytes": high_bytes}, min(row.low_bytes, high_bytes))
    return result
