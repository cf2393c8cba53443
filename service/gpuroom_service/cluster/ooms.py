"""Count OOMs by cause. They are kept as long as usage is, which is much longer than the recordings.

An end that may be an OOM is noted when it arrives, and judged when its other reports have had time to arrive too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

import sqlalchemy as sa

from gpuroom_core.jobs import scheduled_job
from gpuroom_core.postmortem.outcome import is_gpu_oom
from gpuroom_core.units import DAY_S
from gpuroom_core.wire.api import UsageBy
from gpuroom_core.wire.job_report import OomCount
from gpuroom_service.cluster.job_ends import JobEnd, end_of_process, end_of_run
from gpuroom_service.store.schema import ooms
from gpuroom_service.store.usage import Filters

Oom = dict[str, str | None]  # the columns of its row
_ROWS_AT_ONCE = 20  # Each is judged from its recording, on the writer's thread.
_DUE = sa.select(ooms.c.id, ooms.c.is_run).where(ooms.c.judge_at <= sa.bindparam("now")).limit(_ROWS_AT_ONCE)


def has_due_ooms(connection: sa.Connection, now: float) -> bool:
    return connection.execute(_DUE, {"now": now}).first() is not None


def judge_due_ooms(connection: sa.Connection, now: float) -> None:
    for row in connection.execute(_DUE, {"now": now}).all():
        values = _judge(connection, row.id, is_run=row.is_run)
        change = sa.update(ooms).values(judge_at=None, **values) if values else sa.delete(ooms)
        connection.execute(change.where(ooms.c.id == row.id))


def find_ooms(connection: sa.Connection, span: tuple[float, float], wanted: Filters) -> dict[str | None, Oom]:
    """By job. A job counts once, however many of its processes have died."""
    found: dict[str | None, Oom] = {}
    query = sa.select(ooms).where(ooms.c.ended_at >= span[0], ooms.c.ended_at < span[1]).order_by(ooms.c.ended_at)
    for row in connection.execute(query).all():
        values = row._asdict() if row.judge_at is None else _judge(connection, row.id, is_run=row.is_run)
        if values and all(values[name] == value for name, value in wanted.items()):
            # The error of one rank says more than a guess from the recording of another.
            first = found.setdefault(values["job"], values)
            if not (first["outcome"] or "").startswith("OOM"):
                found[values["job"]] = values
    return found


def count_ooms(found: Iterable[Oom], by: UsageBy) -> dict[str | None, list[OomCount]]:
    """By group, with the most frequent cause first."""
    counts = defaultdict[str | None, Counter[tuple[str, str]]](Counter)
    for values in found:
        counts[values[by]][values["cause"] or "", values["outcome"] or ""] += 1
    return {name: [OomCount(*key, jobs) for key, jobs in own.most_common()] for name, own in counts.items()}


def _judge(connection: sa.Connection, id: str, *, is_run: bool) -> Oom | None:
    """None if it was no OOM."""
    end = (end_of_run if is_run else end_of_process)(connection, id, hide_commands=True)
    if end is None or not is_gpu_oom((view := end.view()).cause) or view.state in ("cancelled", "finished"):
        return None
    job = scheduled_job(end.ending.process.identity) if end.ending else None
    return {
        "job": job.id if job else view.run_id or f"{view.node}/{_launcher(end)}",
        "node": view.node,
        "user": None if view.user_is_uncertain else view.user,
        "account": job.account if job else None,
        "namespace": job.namespace if job else None,
        "cause": view.cause,
        "outcome": view.outcome.partition(" at ")[0],  # without the line of the source
    }


def _launcher(end: JobEnd) -> str:
    """The ranks of one launcher are one job. A PID is used again, so the day is a part of the result."""
    assert end.ending is not None
    identity = end.ending.process.identity
    pid = identity.ancestors[0] if identity.local_rank is not None and identity.ancestors else identity.pid
    return f"{pid}/{end.ending.ended_at // DAY_S}"
