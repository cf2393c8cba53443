"""Save notifications in the same transaction as the alert change that causes them."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec
import sqlalchemy as sa

from gpuroom_core.alerts.engine import AlertChange
from gpuroom_core.alerts.finding import Finding
from gpuroom_core.alerts.view import alert_id, alert_view
from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire.api import to_datetime
from gpuroom_core.wire.values import severity_rank
from gpuroom_service.notify.channels import check_route
from gpuroom_service.notify.channels.chat import address_of
from gpuroom_service.notify.notification import Notification
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.database import lock
from gpuroom_service.store.nodes import Node
from gpuroom_service.store.schema import outbox
from gpuroom_service.store.silences import active_silences, is_silenced

# Nodes report at different times within a 5 s interval. Wait longer than that, so that a failed rack gives one message.
NODE_DOWN_WAIT_S = 8.0
# `run` reports its job's outcome this long after the agent has seen the end, at most.
_OUTCOME_WAIT_S = 4.0
_KINDS_BEFORE_A_CRASH = ("near_oom", "leak", "over_claim", "wrong_gpu")


class Outbox:
    def __init__(self, routes: Sequence[AlertRoute], owners: Mapping[str, str]) -> None:
        for route in routes:
            check_route(route)
        if len({route.label for route in routes}) < len(routes):
            raise GpuroomError(
                "Two alert routes have the same URL or name. Remove one, or give each a `name` of its own."
            )
        self.routes, self._owners = routes, owners
        self._wake_events: list[threading.Event] = []

    def new_wake_event(self) -> threading.Event:
        self._wake_events.append(threading.Event())
        return self._wake_events[-1]

    def wake(self) -> None:
        for wake_event in self._wake_events:
            wake_event.set()

    def add(
        self,
        connection: sa.Connection,
        changes: Sequence[tuple[Node, AlertChange]],
        now: float,
        awaiting_outcome: Collection[str] = (),
    ) -> None:
        """`awaiting_outcome` are the ids of processes that have just ended, and whose `run` has not yet said how."""
        if self.routes and (outdated := [alert_id(node.name, each.before) for node, each in changes if each.before]):
            connection.execute(sa.delete(outbox).where(outbox.c.alert_id.in_(outdated), outbox.c.sent))
        routed = [(route, node, change) for node, change in changes for route in self.routes]
        self._insert(connection, routed, now, awaiting_outcome)

    def catch_up(self, connection: sa.Connection, nodes: Iterable[Node], now: float) -> None:
        """Notify a route that was added, or whose URL was changed, of the alerts that are already firing."""
        lock(connection, "outbox")
        queued = {(row.route, row.alert_id) for row in connection.execute(sa.select(outbox.c.route, outbox.c.alert_id))}
        missing = [
            (route, node, AlertChange(None, alert))
            for node in nodes
            for alert in node.state.alerts.values()
            for route in self.routes
            if (route.label, alert_id(node.name, alert)) not in queued
        ]
        self._insert(connection, missing, now)

    def count_unsent(self, connection: sa.Connection, now: float) -> int:
        """Does not count notifications that are silenced or wait for their batch, or whose route has been removed."""
        is_held = (outbox.c.kind == "job_died") & (outbox.c.due_at > now) & (outbox.c.failures == 0)
        unsent = ~outbox.c.sent & ~is_held & outbox.c.route.in_([route.label for route in self.routes])
        if not (silences := active_silences(connection, now)):
            return connection.scalar(sa.select(sa.func.count()).where(unsent)) or 0
        notifications = connection.scalars(sa.select(outbox.c.notice).where(unsent))
        return sum(
            not is_silenced(msgspec.msgpack.decode(notification, type=Notification).alert, silences)
            for notification in notifications
        )

    def recipients(self, route: AlertRoute, node: str, finding: Finding | None) -> list[str | None]:
        """None means the route's own address."""
        if finding is None or not route.takes(node, finding):
            return []
        if not route.to_owner:
            return [None]
        return [user for user in route.owners_of(finding) if address_of(user, route, self._owners)]

    def _insert(
        self,
        connection: sa.Connection,
        changes: Sequence[tuple[AlertRoute, Node, AlertChange]],
        now: float,
        awaiting_outcome: Collection[str] = (),
    ) -> None:
        def wait_s(notification: Notification) -> float:
            if notification.needs_verdict and notification.alert.process_id in awaiting_outcome:
                return _OUTCOME_WAIT_S
            return NODE_DOWN_WAIT_S * (notification.alert.kind == "node_down")

        rows = [
            new_row(route, notification, now, now + (route.repeat_s if reminder_only else wait_s(notification)))
            | {"sent": reminder_only}
            for route, node, change in changes
            for notification, reminder_only in self._notifications(route, node, change, now)
        ]
        if rows:
            connection.execute(sa.insert(outbox), rows)

    def _notifications(
        self, route: AlertRoute, node: Node, change: AlertChange, now: float
    ) -> Iterator[tuple[Notification, bool]]:
        """Yield each notification, and whether it only schedules a reminder.

        A recipient that already knows about an alert is notified again immediately only if the severity rises.
        """
        before, after = change.before, change.after
        old_recipients, new_recipients = (
            self.recipients(route, node.name, alert.finding if alert else None) for alert in (before, after)
        )
        rise = severity_rank(after.finding.severity) - severity_rank(before.finding.severity) if before and after else 0
        # Alertmanager treats a different severity as a different alert, so the old one must be resolved.
        is_alertmanager = route.channel == "alertmanager"
        notified = old_recipients if before and after else []
        if before:
            view = alert_view(node.name, before, simulated=node.state.simulated)
            ended = (
                owner
                for owner in old_recipients
                if owner not in notified or owner not in new_recipients or (is_alertmanager and rise)
            )
            may_be_crash = after is None and view.kind in _KINDS_BEFORE_A_CRASH
            yield from ((Notification(view, to_datetime(now), owner, may_be_crash), False) for owner in ended)
        if after:
            view = alert_view(node.name, after, simulated=node.state.simulated)
            yield from (
                (Notification(view, None, owner), owner in notified and rise <= 0 and not is_alertmanager)
                for owner in new_recipients
            )


def new_row(route: AlertRoute, notification: Notification, now: float, due_at: float) -> dict[str, object]:
    return {
        "route": route.label,
        "alert_id": notification.alert.id,
        "kind": notification.alert.kind,
        "created_at": now,
        "due_at": due_at,
        "leased_until": 0.0,
        "failures": 0,
        "sent": False,
        "notice": msgspec.msgpack.encode(notification),
    }
