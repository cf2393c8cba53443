"""What each recipient is owed about each alert, and what it has been told."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from gpuroom_core.alerts.finding import Alert
from gpuroom_core.wire.alert_api import AlertView
from gpuroom_service.store.alert_history import AlertRecord, decode_record
from gpuroom_service.store.database import in_chunks, lock, upsert, write_rows
from gpuroom_service.store.schema import alerts, outbox

# Replicas' clocks can differ a little. A time further ahead than this was set before the clock was corrected.
CLOCK_SLACK_S = 10.0
# A silenced entry is looked at again within this time, because its alert can get a user who is not covered.
SILENCE_RECHECK_S = 60.0


class Recipient(NamedTuple):
    route: str
    owner: str = ""  # the user, on a route to owners
    target: str = ""  # one address or channel, if the URL has several

    @property
    def name(self) -> str | None:
        return ", ".join(filter(None, (self.owner, self.target))) or None


class Entry(msgspec.Struct):
    """It exists from the first message that is owed until the recipient has been told the end."""

    recipient: Recipient
    alert_id: str
    address: str  # a hash of where the recipient was, so that a change of the URL is noticed
    due_at: float
    owed: Alert | None = None  # the alert as it was when it began or became more severe, until that is delivered
    told: AlertView | None = None  # the last message that said "firing", if it has arrived or may have
    version: int = 0  # rises when the alert changes, so that the result of an older message cannot hide the change
    refusals: int = 0  # of the next message
    timeouts: int = 0
    error: str | None = None
    failing_since: float | None = None
    saved_at: float = 0.0

    def is_due(self, now: float) -> bool:
        return self.due_at <= now or self.saved_at > now + CLOCK_SLACK_S


_KEY = ("route", "owner", "target", "alert_id")
_CHANGING = tuple(column.name for column in outbox.columns if column.name not in _KEY)
_DELETE = sa.delete(outbox).where(*(outbox.c[name] == sa.bindparam(name) for name in _KEY))
WITH_ALERTS = outbox.join(alerts, alerts.c.id == outbox.c.alert_id)


def lock_outbox(connection: sa.Connection) -> None:
    """Take this before entries or alert records are read in order to change them."""
    lock(connection, "outbox")


def is_due(now: float) -> sa.ColumnElement[bool]:
    return (outbox.c.due_at <= now) | (outbox.c.saved_at > now + CLOCK_SLACK_S)


def belongs_to(table: sa.Table, recipient: Recipient) -> sa.ColumnElement[bool]:
    return sa.and_(*(table.c[name] == value for name, value in recipient._asdict().items()))


def entries_of_alerts(
    connection: sa.Connection, alert_ids: Collection[str], *conditions: sa.ColumnElement[bool]
) -> list[Entry]:
    queries = (sa.select(outbox).where(outbox.c.alert_id.in_(some), *conditions) for some in in_chunks(alert_ids))
    return [_entry(row) for query in queries for row in connection.execute(query).all()]


def find_entries(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None
) -> list[tuple[Entry, AlertRecord]]:
    """The oldest alert is first."""
    query = sa.select(outbox, alerts.c.record).select_from(WITH_ALERTS).where(*conditions)
    rows = connection.execute(query.order_by(alerts.c.started_at, alerts.c.node).limit(limit)).all()
    return [(_entry(row), decode_record(row.record)) for row in rows]


def save_entries(connection: sa.Connection, entries: Iterable[Entry], now: float) -> None:
    rows = [
        _key(entry)
        | {name: getattr(entry, name) for name in _CHANGING}
        | {"saved_at": now, "owed": _packed(entry.owed), "told": _packed(entry.told)}
        for entry in entries
    ]
    write_rows(connection, upsert(connection, outbox, _CHANGING), rows)


def delete_entries(connection: sa.Connection, entries: Iterable[Entry]) -> None:
    if keys := [_key(entry) for entry in entries]:
        connection.execute(_DELETE, keys)


def recheck_silenced(connection: sa.Connection, now: float) -> None:
    """For when a silence is removed. A reminder that is nearly due goes a little early too."""
    lock_outbox(connection)
    is_soon = outbox.c.due_at.between(now, now + SILENCE_RECHECK_S) & outbox.c.error.is_(None)
    connection.execute(sa.update(outbox).where(is_soon).values(due_at=now))


def _key(entry: Entry) -> dict[str, Any]:
    return entry.recipient._asdict() | {"alert_id": entry.alert_id}


def _packed(value: Alert | AlertView | None) -> bytes | None:
    return None if value is None else msgspec.msgpack.encode(value)


def _entry(row: "sa.Row[Any]") -> Entry:
    entry = Entry(
        Recipient(row.route, row.owner, row.target), row.alert_id, **{name: getattr(row, name) for name in _CHANGING}
    )
    entry.owed = msgspec.msgpack.decode(row.owed, type=Alert) if row.owed else None
    entry.told = msgspec.msgpack.decode(row.told, type=AlertView) if row.told else None
    return entry
