"""What was sent to whom. The repeats of a message share one row, so that reminders do not fill the table."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, Literal

import sqlalchemy as sa

from gpuroom_core.wire.alert_api import SentMessage
from gpuroom_core.wire.api import to_datetime
from gpuroom_service.store.database import in_chunks, upsert, write_rows
from gpuroom_service.store.outbox import Recipient, belongs_to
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


def messages_about(connection: sa.Connection, alert_ids: Collection[str]) -> dict[str, list[SentMessage]]:
    found = defaultdict[str, list[SentMessage]](list)
    first_at = sa.func.coalesce(sent_messages.c.first_sent_at, sent_messages.c.last_tried_at)
    order = (first_at, sent_messages.c.status == "resolved", *sent_messages.primary_key)
    for some in in_chunks(alert_ids):
        for row in connection.execute(_of_alerts(some).order_by(*order)).all():
            name = Recipient(row.route, row.owner, row.target).name
            times = (row.first_sent_at and to_datetime(row.first_sent_at), to_datetime(row.last_tried_at))
            found[row.alert_id].append(
                SentMessage(row.route, name, row.status, row.result, row.error, row.sent_count, *times)
            )
    return found


def _of_alerts(alert_ids: list[str]) -> "sa.Select[*tuple[Any, ...]]":
    return sa.select(sent_messages).where(sent_messages.c.alert_id.in_(alert_ids))
