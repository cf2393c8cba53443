"""Deliver one route's notifications. Each route has its own dispatcher, so a failing receiver delays no other route."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec
import sqlalchemy as sa

from gpuroom_service.cluster.alerts import firing_alerts
from gpuroom_service.metrics.server import ServerMetrics
from gpuroom_service.notify.channels import send
from gpuroom_service.notify.crashes import with_verdict
from gpuroom_service.notify.notification import DeliveryError, Notification
from gpuroom_service.settings import AlertRoute, Settings
from gpuroom_service.store.database import Database, lock
from gpuroom_service.store.nodes import NodeStore
from gpuroom_service.store.schema import outbox
from gpuroom_service.store.silences import active_silences, is_silenced
from gpuroom_service.store.writer import Writer

log = logging.getLogger(__name__)

# Longer than one send can take. If a replica dies while sending, another takes over after this.
LEASE_S = 20.0
_MAX_BACKOFF_S = 15.0
_SILENCE_RECHECK_S = 10.0
_MAX_NOTIFICATIONS = 2000
_MAX_TRIES_AFTER_REFUSAL = 3


class _Entry(msgspec.Struct):
    id: int
    sent: bool
    failures: int
    notification: Notification


class Dispatcher:
    def __init__(
        self,
        route: AlertRoute,
        settings: Settings,
        database: Database,
        writer: Writer,
        nodes: NodeStore,
        metrics: ServerMetrics,
        clock: Callable[[], float],
    ) -> None:
        self.route = route
        self._settings, self._database, self._writer, self._nodes = settings, database, writer, nodes
        self._messages, self._clock = metrics.messages, clock
        self._this_route = outbox.c.route == route.label

    def deliver_due(self) -> None:
        with self._database.read() as connection:
            if not connection.scalar(
                sa.select(outbox.c.id).where(self._this_route, outbox.c.due_at <= self._clock()).limit(1)
            ):
                return
        entries = self._writer.commit(self._lease)
        failing: set[str | None] = set()
        for message in _messages(entries):
            owner = message[0].notification.owner
            # Once a message fails, the later ones to that receiver wait too, so that they keep their order.
            if owner in failing or not self._send(message):
                failing.add(owner)
            self._writer.commit(partial(self._postpone if owner in failing else self._mark_sent, message=message))

    def _send(self, message: Sequence[_Entry]) -> bool:
        """Returns True if the message was delivered or permanently dropped, and False if it must be retried."""
        label, failures = self.route.label, max(entry.failures for entry in message)
        try:
            send(self.route, [entry.notification for entry in message], self._settings, self._clock())
        except DeliveryError as error:
            give_up = error.permanent and failures + 1 >= _MAX_TRIES_AFTER_REFUSAL
            self._messages.labels(label, "dropped" if give_up else "failed").inc()
            if give_up or not failures:
                log.warning("Route %s: %s. %s", label, error, "Giving up on it." if give_up else "It will be retried.")
            return give_up
        self._messages.labels(label, "sent").inc()
        return True

    def _lease(self, connection: sa.Connection) -> list[_Entry]:
        lock(connection, f"outbox/{self.route.label}")
        now = self._clock()
        if connection.scalar(sa.select(outbox.c.id).where(self._this_route, outbox.c.leased_until > now).limit(1)):
            return []
        due = outbox.c.due_at <= now
        # Add unsent notifications of the same kind, even if they are not yet due. A death has its own time.
        same_kind = ~outbox.c.sent & outbox.c.kind.in_(
            sa.select(outbox.c.kind).where(self._this_route, due, ~outbox.c.sent, outbox.c.kind != "job_died")
        )
        rows = connection.execute(
            sa.select(outbox).where(self._this_route, due | same_kind).order_by(outbox.c.id).limit(_MAX_NOTIFICATIONS)
        )
        entries = [
            _Entry(row.id, row.sent, row.failures, msgspec.msgpack.decode(row.notice, type=Notification))
            for row in rows
        ]
        silences = active_silences(connection, now)
        names = {entry.notification.alert.node for entry in entries}
        nodes = self._nodes.some(connection, names.pop() if len(names) == 1 else None)
        firing = {(alert.id, alert.severity): alert for alert in firing_alerts(nodes, ())}
        leased, silenced, obsolete = list[_Entry](), list[_Entry](), list[_Entry]()
        for entry in entries:
            if entry.notification.needs_verdict and not self._add_verdict(connection, entry):
                obsolete.append(entry)
                continue
            notification = entry.notification
            current = (
                None if notification.ended_at else firing.get((notification.alert.id, notification.alert.severity))
            )
            if is_silenced(notification.alert, silences):
                (silenced if current else obsolete).append(entry)
            elif entry.sent and current is None:
                obsolete.append(entry)
            else:
                notification.alert = current or notification.alert
                leased.append(entry)
        _update(connection, leased, leased_until=now + LEASE_S)
        # Retention deletes unsent rows by `created_at`. Reset it, so that a silence does not use up the retry period.
        _update(connection, silenced, due_at=now + _SILENCE_RECHECK_S, created_at=now)
        _delete(connection, obsolete)
        return leased

    def _add_verdict(self, connection: sa.Connection, entry: _Entry) -> bool:
        """Returns False if there is nothing to tell."""
        if worded := with_verdict(connection, entry.notification, hide_commands=self._settings.hide_commands):
            entry.notification = worded
            _update(connection, [entry], notice=msgspec.msgpack.encode(worded))
        return worded is not None

    def _mark_sent(self, connection: sa.Connection, message: Sequence[_Entry]) -> None:
        """This runs after the send, so a crash in between repeats the message instead of losing it."""
        if message[0].notification.ended_at:
            _delete(connection, message)
        else:
            _update(
                connection, message, sent=True, failures=0, due_at=self._clock() + self.route.repeat_s, leased_until=0
            )
        self._renew_lease(connection)

    def _postpone(self, connection: sa.Connection, message: Sequence[_Entry]) -> None:
        failures = min(entry.failures for entry in message) + 1
        due_at = self._clock() + min(_MAX_BACKOFF_S, 2 ** min(failures - 1, 8))
        _update(connection, message, failures=failures, due_at=due_at, leased_until=0)
        self._renew_lease(connection)

    def _renew_lease(self, connection: sa.Connection) -> None:
        now = self._clock()
        connection.execute(
            sa.update(outbox).where(self._this_route, outbox.c.leased_until > now).values(leased_until=now + LEASE_S)
        )


def _messages(entries: Sequence[_Entry]) -> Iterator[list[_Entry]]:
    """Group by kind, status and owner, but keep the order of the notifications about the same GPU or process."""
    groups: dict[tuple[object, ...], list[_Entry]] = {}
    subjects: set[tuple[object, ...]] = set()
    for entry in entries:
        alert, owner = entry.notification.alert, entry.notification.owner
        subject = (alert.id, owner) if alert.kind == "job_died" else (alert.kind, alert.node, alert.uuid, owner)
        group = (alert.kind, entry.notification.status, bool(entry.notification.crash), owner)
        if subject in subjects:
            yield from groups.values()
            groups, subjects = {}, set()
        groups.setdefault(group, []).append(entry)
        subjects.add(subject)
    yield from groups.values()


def _update(connection: sa.Connection, entries: Sequence[_Entry], **values: object) -> None:
    if entries:
        connection.execute(sa.update(outbox).where(outbox.c.id.in_([entry.id for entry in entries])).values(**values))


def _delete(connection: sa.Connection, entries: Sequence[_Entry]) -> None:
    if entries:
        connection.execute(sa.delete(outbox).where(outbox.c.id.in_([entry.id for entry in entries])))
