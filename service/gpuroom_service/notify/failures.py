"""Say which recipients do not get their messages, for `doctor`, the page and the metrics."""

from collections import Counter
from collections.abc import Mapping

import sqlalchemy as sa

from gpuroom_core.units import DAY_S
from gpuroom_core.wire.alert_api import DeliveryFailure
from gpuroom_core.wire.api import to_datetime
from gpuroom_service.notify.silencing import is_silenced, matching_silences
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.outbox import WITH_ALERTS, Recipient, find_entries, is_due
from gpuroom_service.store.recipients import load_states
from gpuroom_service.store.schema import alerts, outbox, recipients
from gpuroom_service.store.silences import active_silences

# A failure is shown until a message gets through, or for this long if nothing more is sent.
_SHOWN_S = DAY_S


def delivery_failures(connection: sa.Connection, routes: Mapping[str, AlertRoute], now: float) -> list[DeliveryFailure]:
    """The one that has lasted longest is first."""
    if not routes:
        return []
    columns = (outbox.c.route, outbox.c.owner, outbox.c.target)
    totals = (sa.func.count(), sa.func.max(outbox.c.error), sa.func.min(outbox.c.failing_since))
    query = sa.select(*columns, *totals).select_from(WITH_ALERTS).where(_is_unsent(routes, now)).group_by(*columns)
    counts, causes = Counter[Recipient](), dict[Recipient, tuple[str, float]]()
    for route, owner, target, count, error, since in connection.execute(query).all():
        counts[Recipient(route, owner, target)] = count
        if error:  # One message can be refused while the others arrive.
            causes[Recipient(route, owner, target)] = error, since
    for state in load_states(connection, recipients.c.route.in_(list(routes)), recipients.c.failed_at > now - _SHOWN_S):
        causes[state.recipient] = state.error or "", state.failing_since or now
    failures = (
        DeliveryFailure(recipient.route, recipient.name, error, to_datetime(since), counts[recipient])
        for recipient, (error, since) in causes.items()
    )
    return sorted(failures, key=lambda failure: (failure.since, failure.route, failure.recipient or ""))


def count_unsent(connection: sa.Connection, routes: Mapping[str, AlertRoute], now: float) -> int:
    """Does not count messages that are silenced or wait for their time, or whose route has been removed."""
    if not (silences := active_silences(connection, now)):
        return (
            connection.scalar(sa.select(sa.func.count()).select_from(WITH_ALERTS).where(_is_unsent(routes, now))) or 0
        )
    count = 0
    for entry, record in find_entries(connection, _is_unsent(routes, now)):
        finding, (route, owner, _) = record.alert.finding, entry.recipient
        matching = matching_silences(silences, record.node, record.id, finding)
        is_end = record.ended_at is not None and entry.told is not None
        count += is_end or not is_silenced(matching, finding, routes[route], owner)
    return count


def _is_unsent(routes: Mapping[str, AlertRoute], now: float) -> sa.ColumnElement[bool]:
    return outbox.c.route.in_(list(routes)) & (is_due(now) | outbox.c.error.is_not(None)) & alerts.c.judge_at.is_(None)
