"""Put the deaths of jobs into the outbox: each once, and many of one user together."""

import math
from collections.abc import Collection, Sequence

import msgspec
import sqlalchemy as sa

from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire.api import Outcome
from gpuroom_service.notify.deaths import Death, death_id, death_in_outcome, death_in_recording
from gpuroom_service.notify.notification import Notification
from gpuroom_service.notify.outbox import Outbox, new_row
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.endings import Ended, load_run
from gpuroom_service.store.schema import outbox

# A sent row stays for the route's `repeat`. If a user has this many, further deaths wait for the next batch.
_SENT_AT_ONCE = 3
BATCH_EVERY_S = 30 * MINUTE_S
_ROWS_COUNTED = 200


class DeathOutbox:
    def __init__(self, alerts: Outbox, policy: AlertPolicy) -> None:
        self._alerts, self._policy = alerts, policy

    def add_endings(
        self, connection: sa.Connection, ended: Sequence[Ended], wrapped_ids: Collection[str], now: float
    ) -> None:
        """`wrapped_ids` are the claims whose launch will report an outcome."""
        for each in ended if self._alerts.routes else ():
            claim_id = each.ending.process.identity.claim_id
            death = death_in_recording(each, now, is_wrapped=claim_id in wrapped_ids)
            stored = load_run(connection, claim_id) if death and claim_id else None
            # The first release cannot read an error, so its outcome does not rule out an OOM.
            if death and not (stored and stored.label):
                self._add(connection, death, now)

    def add_outcome(
        self, connection: sa.Connection, claim_id: str, node: str, user: str | None, outcome: Outcome, now: float
    ) -> None:
        if not self._alerts.routes:
            return
        death = death_in_outcome(claim_id, node, user, outcome, now)
        if death or outcome.job:  # It replaces a guess from the recording.
            unsent = ~outbox.c.sent & (outbox.c.leased_until < now)
            connection.execute(sa.delete(outbox).where(outbox.c.alert_id == death_id(claim_id), unsent))
        if death:
            self._add(connection, death, now)

    def _add(self, connection: sa.Connection, death: Death, now: float) -> None:
        alert = death.alert
        if "job_died" in self._policy.thresholds(alert.node, alert.user).disabled:
            return
        told = set(connection.scalars(sa.select(outbox.c.route).where(outbox.c.alert_id == alert.id)))
        for route in self._alerts.routes:
            for owner in self._alerts.recipients(route, alert.node, death.finding) if route.label not in told else ():
                due_at = now + death.wait_s
                if _has_had_many(connection, route, alert.user):
                    due_at = math.ceil(due_at / BATCH_EVERY_S) * BATCH_EVERY_S
                notification = Notification(alert, None, owner, needs_verdict=True)
                connection.execute(sa.insert(outbox), new_row(route, notification, now, due_at))


def _has_had_many(connection: sa.Connection, route: AlertRoute, user: str | None) -> bool:
    if route.channel == "alertmanager":  # It groups alerts by itself.
        return False
    query = sa.select(outbox.c.notice).where(outbox.c.route == route.label, outbox.c.kind == "job_died")
    notices = connection.scalars(query.order_by(outbox.c.id.desc()).limit(_ROWS_COUNTED))
    return sum(msgspec.msgpack.decode(each, type=Notification).alert.user == user for each in notices) >= _SENT_AT_ONCE
