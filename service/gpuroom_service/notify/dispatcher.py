"""Deliver one route's messages. Each recipient is served by its own thread, so one that hangs delays no other."""

import concurrent.futures
import logging
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial

import sqlalchemy as sa

from gpuroom_core.errors import RequestError
from gpuroom_service.metrics.server import ServerMetrics
from gpuroom_service.notify.address_book import AddressBook
from gpuroom_service.notify.channels import compose
from gpuroom_service.notify.next_message import Item, plan_message
from gpuroom_service.notify.notification import DeliveryError
from gpuroom_service.notify.results import MAX_BACKOFF_S, Attempt, save_attempt, save_unsent, state_after
from gpuroom_service.notify.verdicts import Verdicts
from gpuroom_service.notify.wording import word_item
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.database import UNAVAILABLE
from gpuroom_service.store.nodes import NodeStore
from gpuroom_service.store.outbox import WITH_ALERTS, Recipient, is_due
from gpuroom_service.store.recipients import (
    LEASE_S,
    RecipientState,
    load_states,
    release_lease,
    renew_leases,
    take_lease,
)
from gpuroom_service.store.schema import outbox, recipients
from gpuroom_service.store.writer import Writer

log = logging.getLogger(__name__)

# The recipients whose last message has failed have as many again, so that they cannot take those of the others.
_MAX_THREADS = 16
_DATABASE_ERRORS = (*UNAVAILABLE, RequestError)


class Dispatcher:
    def __init__(
        self,
        route: AlertRoute,
        address_book: AddressBook,
        writer: Writer,
        nodes: NodeStore,
        verdicts: Verdicts,
        metrics: ServerMetrics,
        clock: Callable[[], float],
    ) -> None:
        self.route = route
        self._address_book, self._writer, self._nodes = address_book, writer, nodes
        self._verdicts, self._messages, self._clock = verdicts, metrics.messages, clock
        self._sending: dict[Future[None], RecipientState] = {}
        self._renewed_at, self._stopping = 0.0, threading.Event()

    def deliver_due(self) -> None:
        """Serve each recipient once, and wait for that."""
        served: set[Recipient] = set()
        while started := self.start_due(skip=served):
            served |= started.keys()
            for future in started.values():
                future.result()

    def start_due(self, skip: Collection[Recipient] = ()) -> dict[Recipient, Future[None]]:
        """Call this every second, from one thread."""
        self._sending = {future: state for future, state in self._sending.items() if not future.done()}
        busy = {state.recipient for state in self._sending.values()}
        if not busy or abs(self._clock() - self._renewed_at) > LEASE_S / 4:
            self._renewed_at = self._clock()
            if busy:
                self._writer.commit(partial(renew_leases, leased=busy, now=self._clock()))
        self._verdicts.judge_due()
        started: dict[Recipient, Future[None]] = {}
        for state in self._ready_recipients():
            alike = sum(bool(other.failures) == bool(state.failures) for other in self._sending.values())
            if state.recipient not in busy and state.recipient not in skip and alike < _MAX_THREADS:
                future = started[state.recipient] = Future()
                self._sending[future] = state
                threading.Thread(target=self._run, args=(state.recipient, future), name="sender", daemon=True).start()
        return started

    def close(self, timeout_s: float) -> None:
        """Wait for the messages that are on their way, or the next start would send them again."""
        self._stopping.set()
        concurrent.futures.wait(list(self._sending), timeout_s)

    def _ready_recipients(self) -> list[RecipientState]:
        """The one that has waited longest is first."""
        label, now = self.route.label, self._clock()
        query = sa.select(outbox.c.owner, outbox.c.target).select_from(WITH_ALERTS).distinct()
        with self._writer.database.read() as connection:
            rows = connection.execute(query.where(outbox.c.route == label, is_due(now))).all()
            known = (
                {each.recipient: each for each in load_states(connection, recipients.c.route == label)} if rows else {}
            )
        due = (Recipient(label, *row) for row in rows)
        states = (known.get(recipient) or RecipientState(recipient) for recipient in due)
        return sorted((state for state in states if state.is_ready(now)), key=lambda state: state.next_at)

    def _run(self, recipient: Recipient, future: Future[None]) -> None:
        try:
            self._serve(recipient)
            future.set_result(None)
        except Exception as error:
            if not isinstance(error, _DATABASE_ERRORS):  # The periodic tasks log those.
                log.exception("Sending on route %s has failed, and will be tried again.", recipient.route)
            future.set_exception(error)

    def _serve(self, recipient: Recipient) -> None:
        state = self._writer.commit(lambda connection: take_lease(connection, recipient, self._clock()))
        if state is None:
            return
        try:
            while state.next_at <= self._clock() and not self._stopping.is_set():
                with self._writer.database.read() as connection:
                    plan = plan_message(connection, self._nodes, self.route, recipient, self._clock())
                if plan.silenced or plan.finished:
                    self._writer.commit(partial(save_unsent, recipient=recipient, plan=plan, now=self._clock()))
                if plan.send:
                    state = self._send(state, plan.send[: state.max_alerts])
                elif not (plan.silenced or plan.finished):
                    break
        except Exception:
            state.next_at = self._clock() + MAX_BACKOFF_S
            raise
        finally:
            self._writer.commit(partial(release_lease, state=state, now=self._clock()))

    def _send(self, state: RecipientState, items: list[Item]) -> RecipientState:
        recipient, attempt = state.recipient, Attempt(items)
        try:
            notifications = [word_item(item, self.route, self._clock()) for item in items]
            message = compose(self._address_book.destination(recipient), notifications, self._clock())
            attempt.items, attempt.views = items[: message.alert_count], [each.alert for each in notifications]
            message.send()
        except DeliveryError as error:
            attempt.error = error
        except Exception as error:
            attempt.error = DeliveryError(
                f"gpuroom has failed to send it ({type(error).__name__}); see the server's log"
            )
            if not state.failures:
                log.exception("Sending on route %s has failed.", recipient.route)
        if attempt.error and not attempt.must_be_split and str(attempt.error) != state.error:
            name = ", ".join(filter(None, (recipient.route, recipient.name)))
            log.warning("Route %s: %s. It will be retried. `gpuroom doctor` shows it until then.", name, attempt.error)
        result = "dropped" if attempt.is_last_quick_try else "failed" if attempt.error else "sent"
        self._messages.labels(recipient.route, result).inc()
        self._save(recipient, attempt)
        return state_after(state, attempt, self.route, self._clock())

    def _save(self, recipient: Recipient, attempt: Attempt) -> None:
        """It waits for the database, because a message whose result is lost would be sent again."""
        while True:
            try:
                return self._writer.commit(lambda c: save_attempt(c, recipient, attempt, self.route, self._clock()))
            except _DATABASE_ERRORS:
                if self._stopping.wait(1):
                    raise
