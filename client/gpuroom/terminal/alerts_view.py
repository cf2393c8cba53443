"""Draw alerts, their history and the failures of their delivery in a terminal."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.text import Text

from gpuroom_core.text import counted, printable
from gpuroom_core.wire import alert_api
from gpuroom_core.wire.values import severity_rank


def severity_style(severity: str) -> str:
    return ("dim", "yellow", "bold red")[severity_rank(severity)]


def alert_lines(alerts: Sequence[alert_api.AlertView], *, with_actions: bool) -> Iterator[Text]:
    for alert in alerts:
        snoozed = f" (snoozed by {', '.join(alert.snoozed_by)})" if alert.snoozed_by else ""
        head = f"{alert.severity} {alert.kind}{snoozed or (' (silenced)' if alert.silenced else '')}: "
        style = "dim" if alert.stale else severity_style(alert.severity)
        yield Text.assemble((printable(head), style), printable(alert.summary))
        if with_actions:
            yield Text(f"→ {printable(alert.action)}")
            yield Text(f"  id {printable(alert.short_id)}, firing since {_minute(alert.started_at)}\n", "dim")


def history_lines(history: alert_api.AlertHistory) -> Iterator[Text]:
    """The newest is last, where the terminal shows it."""
    for alert in reversed(history.alerts):
        state = (
            "still firing" if alert.ended_at is None else f"ended, verdict {alert.crash}" if alert.crash else "ended"
        )
        head = f"{alert.highest_severity} {alert.kind}{f' ({state})' * (alert.kind != 'job_died')}: "
        style = severity_style(alert.highest_severity)
        yield Text.assemble(f"{_minute(alert.started_at)} ", (printable(head), style), printable(alert.summary))
        for message in alert.messages:
            yield Text(f"  {printable(_describe_message(message))}", "red" if message.error else "dim")
        yield Text("" if alert.messages else "  No message was sent.\n", "dim")
    period = f"between {_minute(history.since)} and {_minute(history.until)}"
    yield Text(f"{counted(len(history.alerts), 'alert') if history.alerts else 'No alert'} fired {period}.")


def describe_failure(failure: alert_api.DeliveryFailure) -> str:
    waiting = f" {counted(failure.unsent, 'alert')} could not be sent yet." if failure.unsent else ""
    recipient = _name_recipient(failure.route, failure.recipient)
    return f"Messages to {recipient} have failed since {_minute(failure.since)}: {failure.error}.{waiting}"


def _describe_message(message: alert_api.SentMessage) -> str:
    parts = []
    if message.first_sent_at:
        repeats = f", and {counted(message.count - 1, 'reminder')}" if message.count > 1 else ""
        parts.append(f"sent {_minute(message.first_sent_at)}{repeats}")
    if message.last_tried_at is None:
        parts.append(message.result)
    elif message.result != "sent":
        parts.append(f"{message.result} {_minute(message.last_tried_at)}{f' ({message.error})' * bool(message.error)}")
    what = "its end" if message.status == "resolved" else message.status
    return f"{what} to {_name_recipient(message.route, message.recipient)}: {'; '.join(parts)}"


def _name_recipient(route: str, recipient: str | None) -> str:
    return f"{recipient} on route {route}" if recipient else f"route {route}"


def _minute(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"
