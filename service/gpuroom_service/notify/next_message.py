"""Choose what one recipient is told next, by comparing what it knows with what is so now."""

from typing import Literal

import sqlalchemy as sa
from msgspec import Struct

from gpuroom_core.alerts.finding import Finding
from gpuroom_core.wire.values import severity_rank
from gpuroom_service.notify.recording import NODE_DOWN_WAIT_S
from gpuroom_service.notify.silencing import is_silenced, matching_silences
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.alert_history import AlertRecord, refresh_figures
from gpuroom_service.store.nodes import NodeStore
from gpuroom_service.store.outbox import Entry, Recipient, belongs_to, find_entries, is_due
from gpuroom_service.store.schema import alerts, outbox
from gpuroom_service.store.silences import active_silences

_MAX_ENTRIES = 1000

# `start` is also a rise in severity. `late_start` is one that was over before the recipient could be told of it.
Step = Literal["start", "reminder", "late_start", "end", "death", "nothing"]


class Item(Struct):
    """One alert, for one recipient."""

    entry: Entry
    record: AlertRecord
    step: Step
    has_successor: bool = False  # a newer alert about the same thing waits for this one

    @property
    def finding(self) -> Finding:
        return (self.entry.owed if self.step == "late_start" and self.entry.owed else self.record.alert).finding

    @property
    def status(self) -> str:
        return "resolved" if self.step == "end" else self.finding.severity

    @property
    def group(self) -> tuple[object, ...]:
        """A message that was refused is tried apart from new ones, so that it cannot make those fail too."""
        how_ended = (self.record.ended_at is None, self.record.crash is None) if self.step == "end" else None
        return self.finding.kind, how_ended, self.entry.refusals > 0

    @property
    def subject(self) -> tuple[str, str]:
        """A receiver can have the same labels for two alerts with the same subject."""
        return self.record.node, self.record.id if self.record.is_death else self.finding.key


class Plan(Struct):
    send: list[Item] = []  # all of one group
    silenced: list[tuple[Item, float]] = []  # each with the time at which a silence of it ends
    finished: list[Item] = []


def plan_message(
    connection: sa.Connection, nodes: NodeStore, route: AlertRoute, recipient: Recipient, now: float
) -> Plan:
    plan, silences, first_of = Plan(), active_silences(connection, now), dict[tuple[str, str], Item]()
    for item in _due_items(connection, nodes, route, recipient, now):
        matching = matching_silences(silences, item.record.node, item.record.id, item.finding)
        if item.step == "nothing":
            plan.finished.append(item)
        elif item.step != "end" and is_silenced(matching, item.finding, route, recipient.owner):
            plan.silenced.append((item, min(silence.expires_at for silence in matching).timestamp()))
        elif (first := first_of.setdefault(item.subject, item)) is not item:
            first.has_successor = True
    ready = [item for item in first_of.values() if not _awaits_verdict(item) and _is_wanted_now(item, now)]
    ready.sort(key=lambda item: not (item.step == "start" and severity_rank(item.status) == severity_rank("critical")))
    plan.send = [item for item in ready if item.group == ready[0].group]
    return plan


def _awaits_verdict(item: Item) -> bool:
    return item.record.judge_at is not None and item.step in ("end", "death")


def _is_wanted_now(item: Item, now: float) -> bool:
    """An end that waits for a later attempt goes at once if it would otherwise come after a newer start."""
    return item.entry.error is None or item.entry.is_due(now) or item.has_successor


def _due_items(
    connection: sa.Connection, nodes: NodeStore, route: AlertRoute, recipient: Recipient, now: float
) -> list[Item]:
    own = belongs_to(outbox, recipient)
    wanted = is_due(now) | (outbox.c.error.is_not(None) & alerts.c.ended_at.is_not(None))
    found = find_entries(connection, own, wanted, limit=_MAX_ENTRIES)
    if any(record.alert.finding.kind == "node_down" and entry.is_due(now) for entry, record in found):
        is_waiting = (alerts.c.kind == "node_down") & is_due(now + NODE_DOWN_WAIT_S)
        found = find_entries(connection, own, wanted | is_waiting, limit=_MAX_ENTRIES)
    refresh_figures(connection, nodes, [record for _, record in found])
    return [Item(entry, record, _next_step(entry, record, route)) for entry, record in found]


def _next_step(entry: Entry, record: AlertRecord, route: AlertRoute) -> Step:
    if record.is_death:
        return "death" if entry.owed else "nothing"
    if record.ended_at is None and entry.recipient.owner in route.recipients_of(record.node, record.alert.finding):
        return "start" if entry.owed else "reminder"
    return "late_start" if entry.owed else "end" if entry.told else "nothing"
