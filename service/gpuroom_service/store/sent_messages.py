"""What was sent to whom. The repeats of a message share one row, so that reminders do not fill the table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import sqlalchemy as sa

from gpuroom_core.wire.alert_api import SentMessage
from gpuroom_core.wire.api import to_datetime
from gpuroom_service.store.alert_history import AlertRecord
from gpuroom_service.store.database import in_chunks, upsert, write_rows
from gpuroom_service.store.outbox import Recipient, belongs_to, entries_of_alerts
from gpuroom_service.store.schema import sent_messages

Result = Literal["sent", "failed", "refused", "unconfirmed", "silenced"]
_CHANGING = ("result", "error", "sent_count", "first_sent_at", "last_tried_at")


def note_attempts(
    connection: sa.Connection,
    recipient: Recipient,
    statuses: Mapping[str, str],
    result: Result,
    error: str | None,
    now: float,
) -> None:
    """`statuses` has, by alert id, the severity that the message gave, or "resolved"."""
    earlier = {
        (row.alert_id, row.status): (row.sent_count, row.first_sent_at)
        for some in in_chunks(statuses)
        for row in connection.execute(_of_alerts(some).where(belongs_to(sent_messages, recipient))).all()
    }
    rows = []
    for alert_id, status in statuses.items():
        count, first_sent_at = earlier.get((alert_id, status), (0, None))
        if result == "sent":
            count, first_sent_at = count + 1, first_sent_at or now
        values = zip(_CHANGING, (result, error, count, first_sent_at, now), strict=True)
        rows.append(recipient._asdict() | {"alert_id": alert_id, "status": status} | dict(values))
    write_rows(connection, upsert(connection, sent_messages, _CHANGING), rows)


def messages_about(connection: sa.Connection, records: Sequence[AlertRecord]) -> dict[str, list[SentMessage]]:
    """By alert id. A message that has not been tried yet is listed as `waiting`."""
    by_id = {record.id: record for record in records}
    found = defaultdict[str, list[SentMessage]](list)
    first_at = sa.func.coalesce(sent_messages.c.first_sent_at, sent_messages.c.last_tried_at)
    order = (first_at, sent_messages.c.status == "resolved", *sent_messages.primary_key)
    for some in in_chunks(by_id):
        for row in connection.execute(_of_alerts(some).order_by(*order)).all():
            name = Recipient(row.route, row.owner, row.target).name
            times = (row.first_sent_at and to_datetime(row.first_sent_at), to_datetime(row.last_tried_at))
            found[row.alert_id].append(
                SentMessage(row.route, name, row.status, row.result, row.error, row.sent_count, *times)
            )
    for entry in entries_of_alerts(connection, by_id):
        route, name, own = entry.recipient.route, entry.recipient.name, found[entry.alert_id]
        statuses = [entry.owed.finding.severity] if entry.owed else []
        has_end = by_id[entry.alert_id].ended_at and not by_id[entry.alert_id].is_death
        for status in [*statuses, *(["resolved"] if has_end and entry.told else [])]:
            if not any((each.route, each.recipient, each.status) == (route, name, status) for each in own):
                own.append(SentMessage(route, name, status, "waiting", None, 0, None, None))
    return found


def _of_alerts(alert_ids: list[str]) -> "sa.Select[*tuple[Any, ...]]":
    return sa.select(sent_messages).where(sent_messages.c.alert_id.in_(alert_ids))
