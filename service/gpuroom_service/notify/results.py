"""Apply the result of an attempt to the outbox, to the recipient's state and to the history."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa
from msgspec import Struct, structs

from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire.alert_api import AlertView
from gpuroom_service.notify.next_message import Item, Plan
from gpuroom_service.notify.notification import DeliveryError
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.outbox import (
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

_SILENCE_RECHECK_S = 10.0
# Discord takes 30 messages a minute in a channel, and Slack one a second. Alerts that come meanwhile are grouped.
_CHAT_PAUSE_S = 2.0
_MAX_BACKOFF_S = 15.0
# After about an hour of failures, a recipient is tried less often.
_MANY_FAILURES, _LONG_BACKOFF_S = 240, MINUTE_S
_QUICK_TRIES_AFTER_REFUSAL, _REFUSED_RETRY_S = 3, 10 * MINUTE_S
# A receiver that did not answer in time may have the message, so it is sent again only a few times.
_UNCONFIRMED_RETRIES_S = (15.0, 2 * MINUTE_S, 30 * MINUTE_S)


class Attempt(Struct):
    items: Sequence[Item]
    views: Sequence[AlertView]
    error: DeliveryError | None

    @property
    def must_be_split(self) -> bool:
        return self.error is not None and self.error.result == "refused" and len(self.items) > 1

    @property
    def is_last_quick_try(self) -> bool:
        is_refused = self.error is not None and self.error.result == "refused" and not self.must_be_split
        return is_refused and self.items[0].entry.tries + 1 == _QUICK_TRIES_AFTER_REFUSAL


def state_after(state: RecipientState, attempt: Attempt, route: AlertRoute, now: float) -> RecipientState:
    pause_s, error = _CHAT_PAUSE_S if route.channel == "apprise" else 0.0, attempt.error
    if error is None:
        # The limit rises again slowly, because the refusal may have had another cause than the size.
        is_full = len(attempt.items) == state.max_alerts
        max_alerts = len(attempt.items) * 5 // 4 + 1 if is_full else state.max_alerts
        return RecipientState(now + pause_s, state.leased_until, max_alerts=max_alerts)
    if attempt.must_be_split:
        return structs.replace(state, next_at=now + pause_s, max_alerts=len(attempt.items) // 2)
    backoff_s = _LONG_BACKOFF_S if state.failures >= _MANY_FAILURES else min(_MAX_BACKOFF_S, 2.0**state.failures)
    # After the other results only that message waits, and new ones can go out.
    wait_s = max(pause_s, backoff_s if error.result == "failed" else 1.0, error.retry_after_s)
    return structs.replace(
        state,
        next_at=now + wait_s,
        failures=state.failures + 1,
        error=str(error),
        failing_since=state.failing_since or now,
    )


def save_attempt(
    connection: sa.Connection, recipient: Recipient, attempt: Attempt, route: AlertRoute, now: float
) -> None:
    """This runs after the send, so a crash in between repeats the message instead of losing it."""
    if attempt.must_be_split:
        return
    views, error = {view.id: view for view in attempt.views}, attempt.error

    def update(entry: Entry, item: Item) -> Entry | None:
        view = views[entry.alert_id]
        return _failed(entry, item, view, error, route, now) if error else _delivered(entry, item, view, route, now)

    _update_entries(connection, recipient, attempt.items, update, now)
    statuses = {item.record.id: item.status for item in attempt.items}
    note_attempts(
        connection, recipient, statuses, error.result if error else "sent", str(error) if error else None, now
    )


def save_unsent(connection: sa.Connection, recipient: Recipient, plan: Plan, now: float) -> None:
    def silenced(entry: Entry, item: Item) -> Entry:
        """If the alert ends during a silence, only a recipient that has been told of it hears the end."""
        entry = structs.replace(entry, error=None, failing_since=None)
        if entry.version != item.entry.version:
            return entry
        if item.is_current:
            return structs.replace(entry, due_at=now + _SILENCE_RECHECK_S)
        return structs.replace(entry, owed=None, due_at=now)

    _update_entries(connection, recipient, plan.silenced, silenced, now)
    _update_entries(connection, recipient, plan.finished, lambda e, i: None if e.version == i.entry.version else e, now)
    statuses = {item.record.id: item.status for item in plan.silenced if item.entry.owed}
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


def _delivered(entry: Entry, item: Item, view: AlertView, route: AlertRoute, now: float) -> Entry | None:
    has_changed = entry.version != item.entry.version
    entry = structs.replace(entry, tries=0, error=None, failing_since=None)
    if item.is_end or item.record.is_death:
        return structs.replace(entry, told=None) if has_changed and item.is_end else None
    is_still_owed = has_changed and entry.owed is not None and entry.owed.finding.severity != view.severity
    due_at = entry.due_at if has_changed else now + route.repeat_s * item.is_current
    return structs.replace(entry, due_at=due_at, told=view, owed=entry.owed if is_still_owed else None)


def _failed(
    entry: Entry, item: Item, view: AlertView, error: DeliveryError, route: AlertRoute, now: float
) -> Entry | None:
    entry = structs.replace(entry, error=str(error), failing_since=entry.failing_since or now)
    if error.result == "unconfirmed":
        if item.is_late_start or entry.tries >= len(_UNCONFIRMED_RETRIES_S):
            return _delivered(entry, item, view, route, now)
        entry.told, wait_s = entry.told if item.is_end else view, _UNCONFIRMED_RETRIES_S[entry.tries]
    elif error.result == "refused":
        is_set_aside = entry.tries + 1 >= _QUICK_TRIES_AFTER_REFUSAL
        wait_s = min(route.repeat_s, _REFUSED_RETRY_S) if is_set_aside else 0.0
        if is_set_aside and item.is_late_start:
            return structs.replace(entry, owed=None, tries=0)  # The alert is over, so its start is given up.
    else:
        return entry
    if entry.version != item.entry.version:
        return entry
    return structs.replace(entry, due_at=now + wait_s, tries=entry.tries + 1)
