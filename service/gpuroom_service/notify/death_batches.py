"""Put a death into the outbox. Many deaths of one user are sent together, so that a failing sweep is a few messages."""

import math

import sqlalchemy as sa

from gpuroom_core.units import MINUTE_S
from gpuroom_service.notify.address_book import AddressBook
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.alert_history import AlertRecord, has_user
from gpuroom_service.store.outbox import save_entries
from gpuroom_service.store.schema import alerts, outbox, sent_messages

# If a route has had this many deaths of one user within its `repeat`, further ones wait for the next batch.
_SENT_AT_ONCE = 3
_BATCH_EVERY_S = 30 * MINUTE_S


def queue_death(connection: sa.Connection, book: AddressBook, record: AlertRecord, now: float) -> None:
    entries = []
    for recipient in book.recipients_of(record.node, record.alert.finding):
        must_wait = _must_batch(connection, book.routes[recipient.route], record, now)
        due_at = math.ceil(now / _BATCH_EVERY_S) * _BATCH_EVERY_S if must_wait else now
        entries.append(book.new_entry(recipient, record.id, due_at, record.alert))
    save_entries(connection, entries, now)


def _must_batch(connection: sa.Connection, route: AlertRoute, record: AlertRecord, now: float) -> bool:
    if route.channel == "alertmanager":  # It groups alerts by itself.
        return False
    user = record.alert.finding.user
    is_routed = (
        sa.exists().where(table.c.alert_id == alerts.c.id, table.c.route == route.label)
        for table in (outbox, sent_messages)
    )
    query = sa.select(alerts.c.id).where(
        alerts.c.ended_at > now - route.repeat_s,
        alerts.c.kind == "job_died",
        has_user(user) if user else alerts.c.users == "",
        sa.or_(*is_routed),
    )
    return len(connection.execute(query.limit(_SENT_AT_ONCE)).all()) == _SENT_AT_ONCE
