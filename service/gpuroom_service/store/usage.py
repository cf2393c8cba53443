"""GPU usage by user and node, for each hour."""

import math
from collections.abc import Sequence
from typing import Literal

import sqlalchemy as sa

from gpuroom_core.units import HOUR_S
from gpuroom_core.wire.api import UsageLine
from gpuroom_core.wire.report import Report
from gpuroom_service.store.database import upsert
from gpuroom_service.store.schema import usage

_TOTALS = ("gpu_s", "held_byte_s", "busy_byte_s", "idle_byte_s")


def record_usage(connection: sa.Connection, reports: Sequence[Report], now: float) -> None:
    rows = [
        {
            "instance": report.instance,
            "node": report.node,
            "agent_hour": line.hour,
            "user": line.user or "",
            "hour": int(min(now // HOUR_S, round((line.hour + (report.clock_offset_s or 0)) / HOUR_S))) * HOUR_S,
        }
        | {name: getattr(line, name) for name in _TOTALS}
        for report in reports
        for line in report.usage
    ]
    if rows:
        # The totals only rise, so a report that comes late or twice changes nothing.
        connection.execute(upsert(connection, usage, _TOTALS, if_rising="gpu_s"), rows)


def sum_usage(connection: sa.Connection, by: Literal["user", "node"], since: float, until: float) -> list[UsageLine]:
    """Sum every hour that overlaps the span, largest total first. `until` is exclusive."""
    query = (
        sa.select(usage.c[by], *(sa.func.sum(usage.c[name]) / HOUR_S for name in _TOTALS))
        .where(usage.c.hour > int(since - HOUR_S), usage.c.hour < math.ceil(until))
        .group_by(usage.c[by])
    )
    lines = [_line(*row) for row in connection.execute(query)]
    return sorted(lines, key=lambda line: (-line.gpu_hours, line.name or ""))


def _line(name: str, gpu_hours: float, held: float, busy: float, idle: float) -> UsageLine:
    """Time without a reading from the driver adds nothing to a sum, so a sum of 0 means unknown."""
    split = (round(busy), round(idle)) if busy or idle else (None, None)
    return UsageLine(name or None, round(gpu_hours, 4), round(held) if held else None, *split)
