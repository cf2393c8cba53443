"""Deliver one route's messages. Each recipient is served by its own thread, so one that hangs delays no other."""

import logging
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial

import sqlalchemy as sa

from gpuroom_service.metrics.server import ServerMetrics
from gpuroom_service.notify.address_book import AddressBook
from gpuroom_service.notify.channels import compose
from gpuroom_service.notify.next_message import Item, plan_message, word_item
from gpuroom_service.notify.notification import DeliveryError, Destination
from gpuroom_service.notify.results import Attempt, save_attempt, save_unsent, state_after
from gpuroom_service.notify.verdicts import Verdicts
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.nodes import NodeStore
from gpuroom_service.store.outbox import WITH_ALERTS, Recipient, is_due
from gpuroom_service.store.recipients import LEASE_S, RecipientState, load_states, renew_leases, save_state, take_lease
from gpuroom_service.store.schema import outbox, recipients
from gpuroom_service.store.writer import Writer

log = logging.getLogger(__name__)

# Recipients whose last message has failed get only some of the threads.
_MAX_THREADS, _MAX_THREADS_FOR_FAILING = 16, 4


class Dispatcher:
    def __init__(
        self,
        route: AlertRoute,
        address_book: AddressBook,
        external_url: str,
        writer: Writer,
        nodes: NodeStore,
        verdicts: Verdicts,
        metrics: ServerMetrics,
        clock: Callable[[], float],
    ) -> None:
        self.route = route
        self._address_book, self._external_url, self._writer, self._nodes = address_book, external_url, writer, nodes
        self._verdicts, self._messages, self._clock = verdicts, metrics.messages, clock
        self._sending: dict[Recipient, Future[None]] = {}
        self._renewed_at = 0.0

    def deliver_due(self) -> None:
        """Serve each recipient once, and wait for that."""
        served: set[Recipient] = set()
        while started := self.start_due(skip=served):
            served |= started.keys()
            for future in started.values():
                future.exception()  # The next `start_due` raises it.

    def start_due(self, skip: Collection[Recipient] = ()) -> dict[Recipient, Future[None]]:
        """Call this every second, from one thread. It raises the errors of the threads that have ended."""
        for recipient in [recipient for recipient, future in self._sending.items() if future.done()]:
            self._sending.pop(recipient).result()
        if not self._sending:
            self._renewed_at = self._clock()
        elif abs(self._clock() - self._renewed_at) > LEASE_S / 4:
            self._writer.commit(partial(renew_leases, leased=list(self._sending), now=self._clock()))
            self._renewed_at = self._clock()
        with self._writer.database.read() as connection:
            verdicts_are_due = self._verdicts.are_due(connection)
        if verdicts_are_due:
            self._verdicts.judge_due()
        started: dict[Recipient, Future[None]] = {}
        for recipient, state in self._ready_recipients():
            limit = _MAX_THREADS_FOR_FAILING if state.failures else _MAX_THREADS
            if recipient not in self._sending and recipient not in skip and len(self._sending) < limit:
                future = started[recipient] = self._sending[recipient] = Future()
                threading.Thread(target=self._run, args=(recipient, future), name="sender", daemon=True).start()
        return started

    def _ready_recipients(self) -> list[tuple[Recipient, RecipientState]]:
        """The one that has waited longest is first."""
        label, now = self.route.label, self._clock()
        query = sa.select(outbox.c.owner, outbox.c.target).select_from(WITH_ALERTS).distinct()
        with self._writer.database.read() as connection:
            due = [
                Recipient(label, *row) for row in connection.execute(query.where(outbox.c.route == label, is_due(now)))
            ]
            states = load_states(connection, recipients.c.route == label) if due else {}
        found = ((recipient, states.get(recipient, RecipientState())) for recipient in due)
        return sorted((each for each in found if each[1].is_ready(now)), key=lambda each: each[1].next_at)

    def _run(self, recipient: Recipient, future: Future[None]) -> None:
        try:
            self._serve(recipient)
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    def _serve(self, recipient: Recipient) -> None:
        state = self._writer.commit(lambda connection: take_lease(connection, recipient, self._clock()))
        if state is None:
            return
        try:
            while state.next_at <= self._clock():
                with self._writer.database.read() as connection:
                    plan = plan_message(connection, self._nodes, self.route, recipient, self._clock())
                if plan.silenced or plan.finished:
                    self._writer.commit(partial(save_unsent, recipient=recipient, plan=plan, now=self._clock()))
                if plan.send:
                    state = self._send(recipient, state, plan.send[: state.max_alerts])
                elif not (plan.silenced or plan.finished):
                    return
        finally:
            state.leased_until = 0.0
            self._writer.commit(partial(save_state, recipient=recipient, state=state, now=self._clock()))

    def _send(self, recipient: Recipient, state: RecipientState, items: list[Item]) -> RecipientState:
        notifications = [word_item(item, self.route, self._clock()) for item in items]
        url = self._address_book.url_of(self.route, recipient.owner) or ""
        destination = Destination(self.route, url, recipient.target, self._external_url)
        attempt = Attempt(items, [each.alert for each in notifications], None)
        try:
            message = compose(destination, notifications, self._clock())
            attempt.items = items[: message.alert_count]
            message.send()
        except DeliveryError as error:
            attempt.error = error
            if not attempt.must_be_split and (attempt.is_last_quick_try or str(error) != state.error):
                name = ", ".join(filter(None, (recipient.route, recipient.name)))
                log.warning("Route %s: %s. It will be retried. `gpuroom doctor` shows it until then.", name, error)
        result = "dropped" if attempt.is_last_quick_try else "failed" if attempt.error else "sent"
        self._messages.labels(recipient.route, result).inc()
        self._writer.commit(lambda connection: save_attempt(connection, recipient, attempt, self.route, self._clock()))
        return state_after(state, attempt, self.route, self._clock())
