"""GPU usage for each hour: that of processes by user and node, and that of Slurm jobs and pods."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from gpuroom_core.units import HOUR_S
from gpuroom_core.wire.api import UsageBy, UsageLine
from gpuroom_core.wire.report import JobHour, Report
from gpuroom_service.store.database import upsert, write_rows
from gpuroom_service.store.jobs import version_of
from gpuroom_service.store.schema import job_usage, usage

_TOTALS = ("gpu_s", "held_byte_s", "busy_byte_s", "idle_byte_s")
_JOB_TOTALS = tuple(name for name in JobHour.__struct_fields__ if name != "hour")
_JOB_CHANGING = ("alias", "user", "account", "version", "peak_bytes", "gpu_total_bytes", *_JOB_TOTALS)

# Values that the columns `user`, `node`, `account` or `namespace` must have.
Filters = Mapping[str, str]


def record_usage(connection: sa.Connection, reports: Sequence[Report], now: float) -> None:
    rows = [
        {"instance": report.instance, "user": line.user or "", **_hour_columns(report, line.hour, now)}
        | {name: getattr(line, name) for name in _TOTALS}
        for report in reports
        for line in report.usage
    ]
    # The totals only rise, so a report that comes late or twice changes nothing.
    write_rows(connection, upsert(connection, usage, _TOTALS, if_rising="gpu_s"), rows)
    rows = [row for report in reports for row in _job_rows(report, now)]
    write_rows(connection, upsert(connection, job_usage, _JOB_CHANGING, if_rising="version"), rows)


def _hour_columns(report: Report, agent_hour: int, now: float) -> dict[str, object]:
    hour = int(min(now // HOUR_S, round((agent_hour + (report.clock_offset_s or 0)) / HOUR_S))) * HOUR_S
    return {"node": report.node, "agent_hour": agent_hour, "hour": hour}


def _job_rows(report: Report, now: float) -> Iterator[dict[str, object]]:
    for record in report.jobs:
        job, sized = record.job, [gpu for gpu in record.gpus if gpu.peak_bytes is not None]
        of_job: dict[str, object] = {
            "id": record.id,
            "job_key": job.key,
            "alias": job.slurm_alias,
            "user": job.user,
            "account": job.account,
            "namespace": job.namespace,
            "version": version_of(record),
            "peak_bytes": max((gpu.peak_bytes or 0 for gpu in sized), default=None),
            "gpu_total_bytes": max((gpu.device.total_bytes or 0 for gpu in record.gpus), default=0) or None,
        }
        for hour in record.hours:
            yield of_job | _hour_columns(report, hour.hour, now) | {name: getattr(hour, name) for name in _JOB_TOTALS}


def sum_usage(connection: sa.Connection, by: UsageBy, span: tuple[float, float], wanted: Filters) -> list[UsageLine]:
    """Sum every hour that overlaps the span, largest total first. The span's end is exclusive."""
    lines = {line.name: line for line in sum_job_usage(connection, by, span, wanted)}
    # Only the table of processes has the usage of those that no scheduler has started.
    if by in ("user", "node") and wanted.keys() <= {"user", "node"}:
        query = sa.select(usage.c[by].label("name"), *_sums(usage, _TOTALS)).where(_within(usage, span, wanted))
        for row in connection.execute(query.group_by(usage.c[by])):
            line = _line(row)
            for name in ("allocated_gpu_hours", "used_gpu_hours", "idle_gpu_hours", "utilization_ratio"):
                setattr(line, name, getattr(lines.get(line.name), name, None))
            lines[line.name] = line
    return sorted(
        lines.values(), key=lambda line: (-max(line.gpu_hours, line.allocated_gpu_hours or 0), line.name or "")
    )


def sum_job_usage(
    connection: sa.Connection, by: UsageBy, span: tuple[float, float], wanted: Filters
) -> Iterator[UsageLine]:
    """In no order."""
    column = job_usage.c.job_key if by == "job" else job_usage.c[by]
    details = ("alias", "user", "account", "namespace", "peak_bytes", "gpu_total_bytes") if by == "job" else ()
    query = sa.select(
        column.label("name"),
        *_sums(job_usage, _JOB_TOTALS),
        *(sa.func.max(job_usage.c[name]).label(name) for name in details),
    ).where(_within(job_usage, span, wanted))
    if by in ("account", "namespace"):  # A pod's key has a slash, and a Slurm job's has none.
        is_pod = job_usage.c.job_key.contains("/")
        query = query.where(is_pod if by == "namespace" else ~is_pod)
    for row in connection.execute(query.group_by(column)):
        line = _line(row)
        line.allocated_gpu_hours = round(row.allocated_s, 4)
        if row.used_s or row.idle_s:
            line.used_gpu_hours, line.idle_gpu_hours = round(row.used_s, 4), round(row.idle_s, 4)
        line.utilization_ratio = round(row.busy_s / row.measured_s, 3) if row.measured_s else None
        if details:
            line.name = row.alias or row.name.removeprefix("/")
            line.user, line.account, line.namespace = row.user, row.account, row.namespace
            line.peak_bytes, line.gpu_total_bytes = row.peak_bytes, row.gpu_total_bytes
        yield line


def _sums(table: sa.Table, names: Sequence[str]) -> list[sa.Label[Any]]:
    """In hours."""
    return [(sa.func.sum(table.c[name]) / HOUR_S).label(name) for name in names]


def _within(table: sa.Table, span: tuple[float, float], wanted: Filters) -> sa.ColumnElement[bool]:
    matches = (table.c[name] == value for name, value in wanted.items())
    return sa.and_(table.c.hour > int(span[0] - HOUR_S), table.c.hour < math.ceil(span[1]), *matches)


def _line(row: "sa.Row[Any]") -> UsageLine:
    """Time without a reading from the driver adds nothing to a sum, so a sum of 0 means unknown."""
    held, busy, idle = row.held_byte_s, row.busy_byte_s, row.idle_byte_s
    split = (round(busy), round(idle)) if busy or idle else (None, None)
    return UsageLine(row.name or None, round(row.gpu_s, 4), round(held) if held else None, *split)
