"""Choose what one recipient is told next, by comparing what it knows with what is so now."""

import sqlalchemy as sa
from msgspec import Struct, structs

from gpuroom_core.alerts.finding import Finding
from gpuroom_core.alerts.sentences import Words
from gpuroom_core.alerts.view import past_view, view_with_words
from gpuroom_core.wire.alert_api import AlertView
from gpuroom_core.wire.api import to_datetime
from gpuroom_core.wire.values import severity_rank
from gpuroom_service.notify.notification import LABEL_FIELDS, Notification
from gpuroom_service.notify.outbox import NODE_DOWN_WAIT_S
from gpuroom_service.notify.record_views import record_view, refresh_figures
from gpuroom_service.notify.silencing import is_silenced, matching_silences
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.alert_history import AlertRecord
from gpuroom_service.store.nodes import NodeStore
from gpuroom_service.store.outbox import Entry, Recipient, belongs_to, find_entries, is_due
from gpuroom_service.store.schema import alerts, outbox
from gpuroom_service.store.silences import active_silences

_MAX_ENTRIES = 1000


class Item(Struct):
    """One alert, for one recipient."""

    entry: Entry
    record: AlertRecord
    is_current: bool  # the alert fires, and still concerns this recipient

    @property
    def is_end(self) -> bool:
        return not self.is_current and self.entry.owed is None

    @property
    def is_late_start(self) -> bool:
        """The alert was over before the recipient could be told of it."""
        return not (self.is_current or self.is_end or self.record.is_death)

    @property
    def finding(self) -> Finding:
        return (self.entry.owed if self.entry.owed and not self.is_current else self.record.alert).finding

    @property
    def status(self) -> str:
        return "resolved" if self.is_end else self.finding.severity

    @property
    def group(self) -> tuple[str, bool, bool]:
        return self.finding.kind, self.is_end, self.is_end and self.record.crash is not None


class Plan(Struct):
    send: list[Item] = []  # all of one group
    silenced: list[Item] = []
    finished: list[Item] = []  # nothing is left to say


def plan_message(
    connection: sa.Connection, nodes: NodeStore, route: AlertRoute, recipient: Recipient, now: float
) -> Plan:
    plan, silences, ready = Plan(), active_silences(connection, now), list[Item]()
    subjects: set[tuple[str, str]] = set()
    for item in _due_items(connection, nodes, route, recipient, now):
        record, finding = item.record, item.finding
        # A receiver that has the same labels for two alerts must hear the end of the first before the second begins.
        subject = (record.node, record.id if record.is_death else finding.key)
        if item.is_end and (item.entry.told is None or record.is_death):
            plan.finished.append(item)
        elif not item.is_end and is_silenced(
            matching_silences(silences, record.node, record.id, finding), finding, route, recipient.owner
        ):
            plan.silenced.append(item)
        elif subject not in subjects:
            subjects.add(subject)
            if record.judge_at is None or not (item.is_end or record.is_death):
                ready.append(item)
    if ready:
        first = next((item for item in ready if item.entry.owed and item.status == "critical"), ready[0])
        # A message that was refused is tried apart from new ones, so that it cannot make those fail too.
        plan.send = [i for i in ready if i.group == first.group and bool(i.entry.tries) == bool(first.entry.tries)]
    return plan


def word_item(item: Item, route: AlertRoute, now: float) -> Notification:
    entry, record, owner = item.entry, item.record, item.entry.recipient.owner or None
    verdict = record.crash.verdict if record.crash else None
    if item.is_current or record.is_death:
        return Notification(record_view(record, now, with_age=True), None, owner, crash=verdict, replaces=entry.told)
    if entry.owed:
        view = past_view(record.node, entry.owed, now, simulated=record.simulated)
        view.id, view.action = record.id, "This message comes late. The next one says what has happened since."
        return Notification(view, None, owner, replaces=entry.told)
    view = _no_longer_sent(record, route) if record.ended_at is None else record_view(record, now, with_age=True)
    # A receiver finds the alert that has ended by the labels that it was told.
    view = structs.replace(view, **{name: getattr(entry.told, name) for name in LABEL_FIELDS})
    return Notification(view, max(view.started_at, to_datetime(record.ended_at or now)), owner, crash=verdict)


def _no_longer_sent(record: AlertRecord, route: AlertRoute) -> AlertView:
    finding = record.alert.finding
    place = f"{record.node} GPU {finding.gpu_label}" if finding.gpu_label else record.node
    is_lowered = severity_rank(finding.severity) < severity_rank(route.min_severity)
    reason = f"its severity is now only {finding.severity}" if is_lowered else "it no longer affects your jobs"
    words = Words(f"The alert on {place} is still listed, but {reason}, so you get no more messages about it.", "")
    return view_with_words(record.node, record.alert, words, simulated=record.simulated)


def _due_items(
    connection: sa.Connection, nodes: NodeStore, route: AlertRoute, recipient: Recipient, now: float
) -> list[Item]:
    own = belongs_to(outbox, recipient)
    found = find_entries(connection, own, is_due(now), limit=_MAX_ENTRIES)
    if any(record.alert.finding.kind == "node_down" for _, record in found):
        is_waiting = (alerts.c.kind == "node_down") & outbox.c.error.is_(None) & is_due(now + NODE_DOWN_WAIT_S)
        found = find_entries(connection, own, is_due(now) | is_waiting, limit=_MAX_ENTRIES)
    names = {record.node for _, record in found if record.ended_at is None}
    if names:
        refresh_figures(
            (record for _, record in found), nodes.some(connection, names.pop() if len(names) == 1 else None)
        )
    return [Item(entry, record, is_current_for(record, route, recipient)) for entry, record in found]


def is_current_for(record: AlertRecord, route: AlertRoute, recipient: Recipient) -> bool:
    return record.ended_at is None and recipient.owner in route.recipients_of(record.node, record.alert.finding)
