"""Every alert from its start to its end: one row each, which changes only when the alert's severity or users do."""

from collections.abc import Collection, Iterable, Sequence

import msgspec
import sqlalchemy as sa

from gpuroom_core.alerts.finding import Alert, EndCause
from gpuroom_core.wire.report import Record
from gpuroom_core.wire.values import Severity
from gpuroom_service.store.database import in_chunks, upsert, write_rows
from gpuroom_service.store.nodes import NodeStore
from gpuroom_service.store.schema import alerts

# No alert waits longer than this for its verdict. A later time was set by a wrong clock.
_MAX_VERDICT_WAIT_S = 120.0


class Crash(Record):
    """From the post-mortem of the job whose death an alert reports."""

    verdict: str
    summary: str
    action: str


class AlertRecord(Record):
    id: str
    node: str
    simulated: bool
    alert: Alert  # at its last change; while it fires, its node has newer figures
    highest_severity: Severity
    users: tuple[str, ...]  # everyone whom it has affected
    ended_at: float | None = None
    end_cause: EndCause = "unknown"
    judge_at: float | None = None  # when to look up how its job has ended; None after that
    crash: Crash | None = None
    may_have_crashed: bool = False  # its job has ended on a full GPU, and nothing shows how

    @property
    def is_death(self) -> bool:
        return self.alert.finding.kind == "job_died"


decode_record = msgspec.msgpack.Decoder(AlertRecord).decode
_CHANGING = ("users", "started_at", "ended_at", "judge_at", "record")


def save_records(connection: sa.Connection, records: Collection[AlertRecord]) -> None:
    rows = [
        {
            "id": record.id,
            "node": record.node,
            "kind": record.alert.finding.kind,
            "users": _listed(record.users),
            "started_at": record.alert.started_at,
            "ended_at": record.ended_at,
            "judge_at": record.judge_at,
            "record": msgspec.msgpack.encode(record),
        }
        for record in records
    ]
    write_rows(connection, upsert(connection, alerts, _CHANGING), rows)


def load_records(connection: sa.Connection, ids: Collection[str]) -> dict[str, AlertRecord]:
    found = (_select(connection, sa.select(alerts.c.record).where(alerts.c.id.in_(some))) for some in in_chunks(ids))
    return {record.id: record for records in found for record in records}


def refresh_figures(connection: sa.Connection, nodes: NodeStore, records: Iterable[AlertRecord]) -> None:
    """A record is saved only at a change, so the latest figures of a firing alert are in its node's state."""
    firing = [record for record in records if record.ended_at is None]
    names = {record.node for record in firing}
    found = nodes.some(connection, names.pop() if len(names) == 1 else None) if names else []
    by_node = {node.name: node.state.alerts for node in found}
    for record in firing:
        latest = by_node.get(record.node, {}).get(record.alert.finding.key)
        if latest and latest.started_at == record.alert.started_at:
            record.alert = latest


def delete_record(connection: sa.Connection, alert_id: str) -> None:
    connection.execute(sa.delete(alerts).where(alerts.c.id == alert_id))


def open_records(connection: sa.Connection) -> list[AlertRecord]:
    return _select(connection, sa.select(alerts.c.record).where(alerts.c.ended_at.is_(None)))


def records_to_judge(connection: sa.Connection, now: float, limit: int) -> list[AlertRecord]:
    return _select(connection, _TO_JUDGE, {"now": now, "too_late": now + _MAX_VERDICT_WAIT_S, "limit": limit})


_TO_JUDGE = (
    sa.select(alerts.c.record)
    .where((alerts.c.judge_at <= sa.bindparam("now")) | (alerts.c.judge_at > sa.bindparam("too_late")))
    .order_by(alerts.c.judge_at)
    .limit(sa.bindparam("limit"))
)


def find_records(
    connection: sa.Connection, span: tuple[float, float], wanted: dict[str, str], offset: int, limit: int
) -> list[AlertRecord]:
    """Those that fired at some time in the span, newest first. `wanted` can have a node, a kind and a user."""
    query = sa.select(alerts.c.record).where(
        alerts.c.started_at <= span[1],
        alerts.c.ended_at.is_(None) | (alerts.c.ended_at >= span[0]),
        (alerts.c.kind != "job_died") | alerts.c.judge_at.is_(None),
        *(has_user(value) if name == "user" else alerts.c[name] == value for name, value in wanted.items()),
    )
    return _select(connection, query.order_by(alerts.c.started_at.desc(), alerts.c.id).offset(offset).limit(limit))


def has_user(user: str) -> sa.ColumnElement[bool]:
    """The list holds the name if removing it changes the list. SQLite's `LIKE` would ignore the case of letters."""
    return sa.func.replace(alerts.c.users, _listed([user]), "") != alerts.c.users


def _listed(users: Sequence[str]) -> str:
    return "".join(f"\n{user}\n" for user in users)


def _select(
    connection: sa.Connection, query: sa.Select[bytes], values: dict[str, float] | None = None
) -> list[AlertRecord]:
    return list(map(decode_record, connection.scalars(query, values).all()))
