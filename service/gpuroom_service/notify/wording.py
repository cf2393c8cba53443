"""Word an alert of the history, or a message about it, from what is known now."""

from msgspec import structs

from gpuroom_core.alerts.sentences import Words
from gpuroom_core.alerts.view import alert_view, view_with_words, word_end, word_in_past
from gpuroom_core.units import MINUTE_S, format_duration
from gpuroom_core.wire.alert_api import AlertView
from gpuroom_core.wire.api import to_datetime
from gpuroom_core.wire.values import severity_rank
from gpuroom_service.notify.next_message import Item
from gpuroom_service.notify.notification import LABEL_FIELDS, Notification
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.alert_history import AlertRecord

_END_UNKNOWN_TEXT = "The job has ended while the GPU was nearly full. Whether it finished or crashed is not known."
_LATE_ACTION = "This message comes late. The next one says what has happened since."
_LATE_AFTER_S = 2 * MINUTE_S


def record_view(record: AlertRecord, now: float) -> AlertView:
    if record.ended_at is None:
        return structs.replace(alert_view(record.node, record.alert, now, simulated=record.simulated), id=record.id)
    return _view(record, _word_end(record, record.ended_at))


def word_item(item: Item, route: AlertRoute, now: float) -> Notification:
    entry, record = item.entry, item.record
    if item.step in ("start", "reminder"):
        return Notification(record_view(record, now), replaces=entry.told)
    if item.step == "late_start" and entry.owed:
        age = format_duration(max(0.0, now - entry.owed.severe_at))
        words = Words(f"{age} ago: {word_in_past(record.node, entry.owed).summary}", _LATE_ACTION)
        view = _view(structs.replace(record, alert=entry.owed), words)
        return Notification(structs.replace(view, stale=True), replaces=entry.told)
    if record.ended_at is None:
        view = _as_told(_view(record, _word_no_longer_sent(record, route)), item)
        return Notification(view, max(view.started_at, to_datetime(now)), still_fires=True)
    words, verdict = _word_end(record, record.ended_at), record.crash.verdict if record.crash else None
    if now - record.ended_at > _LATE_AFTER_S:
        words = Words(f"{format_duration(now - record.ended_at)} ago: {words.summary}", words.action)
    if item.step == "death":
        return Notification(_view(record, words), crash=verdict)
    view = _as_told(_view(record, words), item)
    return Notification(view, max(view.started_at, to_datetime(record.ended_at)), verdict)


def _as_told(view: AlertView, item: Item) -> AlertView:
    """A receiver finds the alert that has ended by the labels that it was told."""
    return structs.replace(view, **{name: getattr(item.entry.told, name) for name in LABEL_FIELDS})


def _view(record: AlertRecord, words: Words) -> AlertView:
    return structs.replace(view_with_words(record.node, record.alert, words, simulated=record.simulated), id=record.id)


def _word_end(record: AlertRecord, ended_at: float) -> Words:
    if record.crash:
        return Words(record.crash.summary, record.crash.action)
    summary = word_end(record.node, record.alert, ended_at, record.end_cause)
    return Words(f"{summary} {_END_UNKNOWN_TEXT}" if record.may_have_crashed else summary, "")


def _word_no_longer_sent(record: AlertRecord, route: AlertRoute) -> Words:
    finding = record.alert.finding
    place = f"{record.node} GPU {finding.gpu_label}" if finding.gpu_label else record.node
    is_lowered = severity_rank(finding.severity) < severity_rank(route.min_severity)
    reason = f"its severity is now only {finding.severity}" if is_lowered else "none of your jobs is there any more"
    return Words(f"The alert on {place} is still listed, but {reason}, so you get no more messages about it.", "")
