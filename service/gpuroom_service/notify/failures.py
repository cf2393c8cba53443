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
    causes = dict[Recipient, tuple[str, float]]()
    # One message can be refused while the others arrive.
    columns = (outbox.c.route, outbox.c.owner, outbox.c.target)
    query = sa.select(*columns, sa.func.max(outbox.c.error), sa.func.min(outbox.c.failing_since)).group_by(*columns)
    has_failed = outbox.c.route.in_(list(routes)) & outbox.c.error.is_not(None)
    for route, owner, target, error, since in connection.execute(query.where(has_failed)).all():
        causes[Recipient(route, owner, target)] = error, since
    for state in load_states(connection, recipients.c.route.in_(list(routes)), recipients.c.failed_at > now - _SHOWN_S):
        causes[state.recipient] = state.error or "", state.failing_since or now
    counts = count_unsent(connection, routes, now) if causes else Counter()
    failures = (
        DeliveryFailure(recipient.route, recipient.name, error, to_datetime(since), counts[recipient])
        for recipient, (error, since) in causes.items()
    )
    return sorted(failures, key=lambda failure: (failure.since, failure.route, failure.recipient or ""))


def count_unsent(connection: sa.Connection, routes: Mapping[str, AlertRoute], now: float) -> Counter[Recipient]:
    """Does not count messages that are silenced or wait for their time, or whose route has been removed."""
    is_unsent = outbox.c.route.in_(list(routes)) & (is_due(now) | outbox.c.error.is_not(None))
    is_unsent &= alerts.c.judge_at.is_(None)
    if not (silences := active_silences(connection, now)):
        columns = (outbox.c.route, outbox.c.owner, outbox.c.target)
        query = sa.select(*columns, sa.func.count()).select_from(WITH_ALERTS).where(is_unsent).group_by(*columns)
        return Counter({Recipient(*key): count for *key, count in connection.execute(query).all()})
    counts = Counter[Recipient]()
    for entry, record in find_entries(connection, is_unsent):
        finding, (route, owner, _) = record.alert.finding, entry.recipient
        matching = matching_silences(silences, record.node, record.id, finding)
        is_end = record.ended_at is not None and entry.told is not None
        counts[entry.recipient] += is_end or not is_silenced(matching, finding, routes[route], owner)
    return counts
