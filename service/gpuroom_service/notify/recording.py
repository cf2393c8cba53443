"""Record each change of an alert, and who must be told of it, in the same transaction as the change itself."""

import threading
from collections import defaultdict
from collections.abc import Collection, Sequence

import sqlalchemy as sa
from msgspec import structs

from gpuroom_core.alerts.engine import AlertChange
from gpuroom_core.alerts.finding import Alert
from gpuroom_core.alerts.view import alert_id
from gpuroom_core.wire.values import severity_rank
from gpuroom_service.notify.address_book import AddressBook
from gpuroom_service.store.alert_history import AlertRecord, load_records, open_records, save_records
from gpuroom_service.store.nodes import Node, NodeStore
from gpuroom_service.store.outbox import (
    Entry,
    Recipient,
    delete_entries,
    entries_of_alerts,
    find_entries,
    lock_outbox,
    save_entries,
)
from gpuroom_service.store.recipients import forget_failures
from gpuroom_service.store.schema import outbox
from gpuroom_service.store.silences import remove_silences_of

# Nodes report at different times within a 5 s interval. Wait longer than that, so that a failed rack gives one message.
NODE_DOWN_WAIT_S = 8.0
# `run` reports its job's outcome this long after the agent has seen the end, at most.
_OUTCOME_WAIT_S = 4.0
_KINDS_BEFORE_A_CRASH = ("near_oom", "leak", "over_claim", "wrong_gpu")

_Entries = dict[Recipient, Entry]


class AlertRecorder:
    def __init__(self, address_book: AddressBook) -> None:
        self._address_book = address_book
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
        if not changes:
            return
        lock_outbox(connection)
        ids = [alert_id(node.name, change.alert) for node, change in changes]
        records, entries = load_records(connection, set(ids)), _load_entries(connection, set(ids))
        for id, (node, change) in zip(ids, changes, strict=True):
            record = records[id] = _updated_record(records.get(id), id, node, change.alert)
            if change.end_cause:
                record.ended_at, record.end_cause = now, change.end_cause
                if change.finding.kind in _KINDS_BEFORE_A_CRASH:
                    is_awaited = change.finding.process_id in awaiting_outcome
                    record.judge_at = now + _OUTCOME_WAIT_S if is_awaited else now
            self._update_entries(entries[id], record, change, now)
        save_records(connection, records.values())
        remove_silences_of(connection, [record.id for record in records.values() if record.ended_at])
        save_entries(connection, (entry for own in entries.values() for entry in own.values()), now)

    def catch_up(self, connection: sa.Connection, nodes: NodeStore, now: float) -> None:
        """At a start, the routes may have been added, changed or mended. Tell them what they have missed."""
        lock_outbox(connection)
        self._follow_changed_urls(connection, now)
        firing = {
            alert_id(node.name, alert): (node, alert)
            for node in nodes.all(connection)
            for alert in node.state.alerts.values()
        }
        records, entries = {each.id: each for each in open_records(connection)}, _load_entries(connection, firing)
        for id in records.keys() - firing.keys():  # Only the migration from format 5 leaves such a record.
            records[id].ended_at = now
        book, missing = self._address_book, []
        for id, (node, alert) in firing.items():
            records[id] = _updated_record(records.get(id), id, node, alert)
            new = [each for each in book.recipients_of(node.name, alert.finding) if each not in entries[id]]
            missing += [book.new_entry(each, id, now + _wait_s(alert), alert) for each in new]
        save_records(connection, records.values())
        save_entries(connection, missing, now)
        connection.execute(sa.update(outbox).where(outbox.c.error.is_not(None)).values(due_at=now, refusals=0))
        forget_failures(connection, now)

    def _update_entries(self, entries: _Entries, record: AlertRecord, change: AlertChange, now: float) -> None:
        """A recipient that knows about an alert is told again at once only if the severity rises."""
        before, after = (
            set(self._address_book.recipients_of(record.node, alert.finding) if alert else ())
            for alert in (change.before, change.after)
        )
        old_rank, new_rank = (severity_rank(severity or "info") for severity in change.severities)
        due_at = now + _wait_s(record.alert)
        for recipient in after:
            # Alertmanager treats a different severity as a different alert, so it must also hear of a lower one.
            is_alertmanager = self._address_book.routes[recipient.route].channel == "alertmanager"
            if recipient not in before or new_rank > old_rank or (is_alertmanager and new_rank != old_rank):
                entry = entries.get(recipient) or self._address_book.new_entry(recipient, record.id, due_at, None)
                entries[recipient] = structs.replace(
                    entry, due_at=due_at, owed=change.after, version=entry.version + 1, refusals=0, timeouts=0
                )
        for recipient in entries.keys() - after:
            entry = entries[recipient]
            entries[recipient] = structs.replace(entry, due_at=min(entry.due_at, due_at), version=entry.version + 1)

    def _follow_changed_urls(self, connection: sa.Connection, now: float) -> None:
        book, gone, moved = self._address_book, list[Entry](), list[Entry]()
        for entry, record in find_entries(connection, outbox.c.route.in_(list(book.routes))):
            if (heirs := _heirs(entry, record, book, now)) != [entry]:
                gone.append(entry)
                moved += heirs
        delete_entries(connection, gone)
        save_entries(connection, moved, now)


def _heirs(entry: Entry, record: AlertRecord, book: AddressBook, now: float) -> list[Entry]:
    """The entries that take its place under the present config."""
    recipients = book.recipients(book.routes[entry.recipient.route], entry.recipient.owner)
    entries = [structs.replace(entry, recipient=each, address=book.address_of(each)) for each in recipients]
    # An entry of format 5 has no address, and stands for all that the URL has.
    if same := [each for each in entries if entry.address in ("", each.address)]:
        return same
    # The URL was changed. It may lead to the same place, so it gets the end. It may not, so it is told what fires.
    changes = {} if record.ended_at else {"owed": record.alert, "due_at": now}
    return [
        structs.replace(each, **changes)
        for each in entries
        if each.recipient == entry.recipient and not entry.recipient.target
    ]


def _load_entries(connection: sa.Connection, alert_ids: Collection[str]) -> defaultdict[str, _Entries]:
    found = defaultdict[str, _Entries](dict)
    for entry in entries_of_alerts(connection, alert_ids):
        found[entry.alert_id][entry.recipient] = entry
    return found


def _updated_record(old: AlertRecord | None, id: str, node: Node, alert: Alert) -> AlertRecord:
    severity, users = alert.finding.severity, alert.finding.users
    if old:
        severity = max(severity, old.highest_severity, key=severity_rank)
        users = tuple(dict.fromkeys((*old.users, *users)))
    return AlertRecord(id, node.name, node.state.simulated, alert, severity, users)


def _wait_s(alert: Alert) -> float:
    return NODE_DOWN_WAIT_S if alert.finding.kind == "node_down" else 0.0
