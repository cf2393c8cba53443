"""Delete expired data in small batches, so that ingest never waits long."""

import sqlalchemy as sa

from gpuroom_core.units import DAY_S
from gpuroom_service.settings import Retention
from gpuroom_service.store.blocks import block_start
from gpuroom_service.store.database import lock
from gpuroom_service.store.history import kept_s
from gpuroom_service.store.schema import (
    alerts,
    blocks,
    claims,
    endings,
    job_usage,
    jobs,
    ooms,
    outbox,
    recipients,
    runs,
    sent_messages,
    silences,
    usage,
)

UNDELIVERED_KEPT_S = 7 * DAY_S
_ROWS_AT_ONCE = 500
_Rule = tuple[sa.Table, sa.ColumnElement[bool]]


def prune(connection: sa.Connection, now: float, retention: Retention) -> bool:
    """Returns whether more is left to delete."""
    lock(connection, "prune")
    rules: list[_Rule] = [
        (blocks, (blocks.c.step_s == step_s) & (blocks.c.start < block_start(now - keep_s, step_s)))
        for step_s, keep_s in kept_s(retention).items()
    ]
    for table in (endings, runs):
        newest = sa.select(table.c.ended_at).order_by(table.c.ended_at.desc())
        beyond_cap = connection.scalar(newest.offset(retention.max_processes).limit(1)) or 0
        rules.append((table, table.c.ended_at <= max(beyond_cap, now - retention.processes_s)))
    rules += [
        (usage, usage.c.hour < int(now - retention.hours_s)),
        (job_usage, job_usage.c.hour < int(now - retention.hours_s)),
        (ooms, ooms.c.ended_at < now - retention.hours_s),
        # The start is in the condition because it has an index.
        (jobs, sa.and_(*(at < now - retention.processes_s for at in (jobs.c.started_at, jobs.c.seen_at)))),
        (claims, claims.c.expires_at < now - DAY_S),
        (silences, silences.c.expires_at < now),
        (recipients, recipients.c.saved_at < now - UNDELIVERED_KEPT_S),
        *_alert_rules(connection, now, retention),
    ]
    for table, expired in rules:
        some = sa.select(*table.primary_key).where(expired).limit(_ROWS_AT_ONCE)
        if (
            connection.execute(sa.delete(table).where(sa.tuple_(*table.primary_key).in_(some))).rowcount
            == _ROWS_AT_ONCE
        ):
            return True
    return False


def _alert_rules(connection: sa.Connection, now: float, retention: Retention) -> list[_Rule]:
    """An alert stays while a recipient waits for its end, but nobody waits for longer than UNDELIVERED_KEPT_S."""
    newest = sa.select(alerts.c.ended_at).where(alerts.c.ended_at.is_not(None)).order_by(alerts.c.ended_at.desc())
    beyond_cap = connection.scalar(newest.offset(retention.max_processes).limit(1)) or 0
    is_awaited = sa.exists().where(outbox.c.alert_id == alerts.c.id)
    is_expired = (alerts.c.ended_at <= max(beyond_cap, now - retention.processes_s)) & ~is_awaited
    is_recent = sa.func.coalesce(alerts.c.ended_at, now) >= now - UNDELIVERED_KEPT_S
    return [
        (outbox, ~sa.exists().where(alerts.c.id == outbox.c.alert_id, is_recent)),
        (sent_messages, sent_messages.c.alert_id.in_(sa.select(alerts.c.id).where(is_expired))),
        (alerts, is_expired),
    ]
