"""The lines above the table of `gpuroom top`: the totals, the state of the connection, and the alerts."""

from rich.text import Text

from gpuroom.backends.top_answer import TopAnswer
from gpuroom.terminal.alerts_view import severity_style
from gpuroom.terminal.top.poller import Latest, TopPoller
from gpuroom_core.placement.room import format_room
from gpuroom_core.text import counted, printable
from gpuroom_core.units import format_duration


def summary_lines(poller: TopPoller, latest: Latest, max_alerts: int | None) -> list[Text]:
    lines = [_title(latest.answer)]
    if poller.is_stale():
        # The alerts are left out, because their sentences speak of the present.
        cause = printable(poller.failure or "The server is slow to answer.")
        return [*lines, Text(f"STALE: this is {format_duration(poller.age_s())} old. {cause}", "bold red")]
    if latest.note:
        lines.append(Text(printable(latest.note), "yellow"))
    return lines + [
        Text.assemble((f"{printable(alert.severity)}: ", severity_style(alert.severity)), printable(alert.summary))
        for alert in latest.answer.alerts[:max_alerts]
    ]


def _title(answer: TopAnswer) -> Text:
    totals, alerts = answer.page.totals, len(answer.alerts)
    facts = [
        counted(totals.gpus, "GPU"),
        f"room {'-' if totals.room_bytes is None else format_room(totals.room_bytes)}",
        f"{alerts + 1}+ alerts" if answer.has_more_alerts else counted(alerts, "alert"),
        *([f"{counted(totals.nodes_down, 'node')} down"] if totals.nodes_down else ()),
        *([f"{totals.waiting_claims} waiting"] if totals.waiting_claims else ()),
    ]
    label = "simulated  " if answer.page.simulated else ""
    clock = f"  {answer.page.time.astimezone():%H:%M:%S}  "
    return Text.assemble(("gpuroom", "bold"), clock, (label, "magenta"), ", ".join(facts))
