"""Word an alert of the history from what is known now."""

from collections.abc import Iterable

from gpuroom_core.alerts.finding import Alert
from gpuroom_core.alerts.sentences import Words
from gpuroom_core.alerts.view import alert_view, view_with_words, word_end
from gpuroom_core.units import MINUTE_S, format_duration
from gpuroom_core.wire.alert_api import AlertView
from gpuroom_service.store.alert_history import AlertRecord
from gpuroom_service.store.nodes import Node

_DOUBT = " The job has ended while the GPU was nearly full. Whether it finished or crashed is not known."


def refresh_figures(records: Iterable[AlertRecord], nodes: Iterable[Node]) -> None:
    """A record is saved only at a change, so the latest figures of a firing alert are in its node's state."""
    by_name = {node.name: node.state.alerts for node in nodes}
    for record in records:
        latest: Alert | None = by_name.get(record.node, {}).get(record.alert.finding.key)
        if latest and record.ended_at is None and latest.started_at == record.alert.started_at:
            record.alert = latest


def record_view(record: AlertRecord, now: float, *, with_age: bool = False) -> AlertView:
    """`with_age` is for a message, which has no other place to say that an end was long ago."""
    if record.ended_at is None:
        view = alert_view(record.node, record.alert, now, simulated=record.simulated)
    else:
        summary, action = _word_end(record, record.ended_at)
        if with_age and now - record.ended_at > 2 * MINUTE_S:
            summary = f"{format_duration(now - record.ended_at)} ago: {summary}"
        view = view_with_words(record.node, record.alert, Words(summary, action), simulated=record.simulated)
    view.id = record.id
    return view


def _word_end(record: AlertRecord, ended_at: float) -> Words:
    if record.crash:
        return Words(record.crash.summary, record.crash.action)
    summary = word_end(record.node, record.alert, ended_at, record.end_cause)
    return Words(summary + _DOUBT * record.may_have_crashed, "")
