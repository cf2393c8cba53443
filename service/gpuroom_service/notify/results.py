"""Apply the result of an attempt to the outbox, to the recipient's state and to the history."""

import math
from collections.abc import Callable, Sequence

import sqlalchemy as sa
from msgspec import Struct, structs

from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire.alert_api import AlertView
from gpuroom_service.notify.next_message import Item, Plan
from gpuroom_service.notify.notification import DeliveryError
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.outbox import (
    SILENCE_RECHECK_S,
    Entry,
    Recipient,
    belongs_to,
    delete_entries,
    entries_of_alerts,
    lock_outbox,
    save_entries,
)
from gpuroom_service.store.recipients import RecipientState
from gpuroom_service.store.schema import outbox
from gpuroom_service.store.sent_messages import note_attempts

# Discord takes 30 messages a minute in a channel, and Slack one a second. Alerts that come meanwhile are grouped.
_CHAT_PAUSE_S = 2.0
MAX_BACKOFF_S = 15.0
# After about an hour of failures, a recipient is tried less often.
_MANY_FAILURES, _LONG_BACKOFF_S = 240, MINUTE_S
_QUICK_TRIES_AFTER_REFUSAL, _REFUSED_RETRY_S = 3, 10 * MINUTE_S
# A message that may have arrived is sent again only a few times.
_UNCONFIRMED_RETRIES_S = (15.0, 2 * MINUTE_S, 30 * MINUTE_S)


class Attempt(Struct):
    items: Sequence[Item]
    views: Sequence[AlertView] = ()
    error: DeliveryError | None = None

    @property
    def must_be_split(self) -> bool:
        return self.error is not None and self.error.result == "refused" and len(self.items) > 1

    @property
    def is_last_quick_try(self) -> bool:
        is_refused = self.error is not None and self.error.result == "refused" and not self.must_be_split
        return is_refused and self.items[0].entry.refusals + 1 == _QUICK_TRIES_AFTER_REFUSAL


def state_after(state: RecipientState, attempt: Attempt, route: AlertRoute, now: float) -> RecipientState:
    pause_s, error = _CHAT_PAUSE_S if route.channel == "apprise" else 0.0, attempt.error
    if error is None:
        # The limit rises again slowly, because the refusal may have had another cause than the size.
        is_full = len(attempt.items) == state.max_alerts
        max_alerts = len(attempt.items) * 5 // 4 + 1 if is_full else state.max_alerts
        return RecipientState(state.recipient, now + pause_s, lease_id=state.lease_id, max_alerts=max_alerts)
    if attempt.must_be_split:
        return structs.replace(state, next_at=now + pause_s, max_alerts=len(attempt.items) // 2)
    backoff_s = _LONG_BACKOFF_S if state.failures >= _MANY_FAILURES else min(MAX_BACKOFF_S, 2.0**state.failures)
    # After the other results only that message waits, and new ones can go out.
    wait_s = max(pause_s, backoff_s if error.result == "failed" else 1.0, error.retry_after_s)
    return structs.replace(
        state,
        next_at=now + wait_s,
        failures=state.failures + 1,
        error=str(error),
        failing_since=state.failing_since or now,
        failed_at=now,
    )


def save_attempt(
    connection: sa.Connection, recipient: Recipient, attempt: Attempt, route: AlertRoute, now: float
) -> None:
    """This runs after the send, so a crash in between repeats the message instead of losing it."""
    if attempt.must_be_split:
        return
    views, error = {view.id: view for view in attempt.views}, attempt.error

    def update(entry: Entry, item: Item) -> Entry | None:
        if error is None:
            return _next_after(entry, item, views[entry.alert_id], route, now)
        entry = structs.replace(entry, error=str(error), failing_since=entry.failing_since or now)
        if error.result == "unconfirmed":
            return _after_no_answer(entry, item, views[entry.alert_id], route, now)
        return _after_refusal(entry, item, route, now) if error.result == "refused" else entry

    _update_entries(connection, recipient, attempt.items, update, now)
    statuses = {item.record.id: item.status for item in attempt.items}
    note_attempts(
        connection, recipient, statuses, error.result if error else "sent", str(error) if error else None, now
    )


def save_unsent(connection: sa.Connection, recipient: Recipient, plan: Plan, now: float) -> None:
    # The same time for all, so that many silenced alerts cause one write and not many.
    recheck_at = (math.floor(now / SILENCE_RECHECK_S) + 1) * SILENCE_RECHECK_S
    until = {item.record.id: min(recheck_at, ends_at) for item, ends_at in plan.silenced}

    def silenced(entry: Entry, item: Item) -> Entry:
        """If the alert ends during a silence, only a recipient that has been told of it hears the end."""
        entry = structs.replace(entry, error=None, failing_since=None)
        if item.step in ("start", "reminder"):
            return _due_at(entry, item, max(now + 1, until[entry.alert_id]))
        return entry if _has_changed(entry, item) else structs.replace(entry, owed=None, due_at=now)

    _update_entries(connection, recipient, [item for item, _ in plan.silenced], silenced, now)
    _update_entries(connection, recipient, plan.finished, lambda e, item: e if _has_changed(e, item) else None, now)
    statuses = {item.record.id: item.status for item, _ in plan.silenced if item.entry.owed}
    note_attempts(connection, recipient, statuses, "silenced", None, now)


def _update_entries(
    connection: sa.Connection,
    recipient: Recipient,
    items: Sequence[Item],
    update: Callable[[Entry, Item], Entry | None],
    now: float,
) -> None:
    """`update` gets each entry as it is now, because its alert can have changed during the send. None deletes it."""
    lock_outbox(connection)
    by_id = {item.record.id: item for item in items}
    entries = entries_of_alerts(connection, by_id, belongs_to(outbox, recipient))
    updated = [(entry, update(entry, by_id[entry.alert_id])) for entry in entries]
    save_entries(connection, (new for _, new in updated if new), now)
    delete_entries(connection, (old for old, new in updated if new is None))


def _next_after(entry: Entry, item: Item, view: AlertView, route: AlertRoute, now: float) -> Entry | None:
    """The entry for the step after this one."""
    entry = structs.replace(entry, refusals=0, timeouts=0, error=None, failing_since=None)
    if item.step in ("end", "death"):
        return structs.replace(entry, told=None) if item.step == "end" and _has_changed(entry, item) else None
    is_still_owed = _has_changed(entry, item) and entry.owed and entry.owed.finding.severity != view.severity
    entry = structs.replace(entry, told=view, owed=entry.owed if is_still_owed else None)
    return _due_at(entry, item, now if item.step == "late_start" else now + route.repeat_s)


def _after_no_answer(entry: Entry, item: Item, view: AlertView, route: AlertRoute, now: float) -> Entry | None:
    """The recipient may have been told, so it must hear the end."""
    if item.step == "late_start" or item.has_successor or entry.timeouts >= len(_UNCONFIRMED_RETRIES_S):
        return _next_after(entry, item, view, route, now)
    retry_at = now + _UNCONFIRMED_RETRIES_S[entry.timeouts]
    told = entry.told if item.step == "end" else view
    return _due_at(structs.replace(entry, told=told, timeouts=entry.timeouts + 1), item, retry_at)


def _after_refusal(entry: Entry, item: Item, route: AlertRoute, now: float) -> Entry | None:
    entry = structs.replace(entry, refusals=entry.refusals + 1)
    if entry.refusals < _QUICK_TRIES_AFTER_REFUSAL:
        return entry
    if item.step == "late_start":  # The alert is over, so its start is given up.
        return structs.replace(entry, owed=None, refusals=0, due_at=now)
    if item.has_successor:  # The newer alert must not wait, and this end must not come after it.
        return None
    return _due_at(entry, item, now + min(route.repeat_s, _REFUSED_RETRY_S))


def _due_at(entry: Entry, item: Item, due_at: float) -> Entry:
    """If the alert has changed meanwhile, the entry stays due."""
    return entry if _has_changed(entry, item) else structs.replace(entry, due_at=due_at)


def _has_changed(entry: Entry, item: Item) -> bool:
    return entry.version != item.entry.version
