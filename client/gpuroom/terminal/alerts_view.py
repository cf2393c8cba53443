"""Draw alerts in a terminal."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from gpuroom_core.text import printable
from gpuroom_core.wire import alert_api
from gpuroom_core.wire.values import severity_rank


def severity_style(severity: str) -> str:
    return ("dim", "yellow", "bold red")[severity_rank(severity)]


def alert_lines(alerts: Sequence[alert_api.AlertView], *, with_actions: bool) -> Iterator[Text]:
    for alert in alerts:
        head = f"{alert.severity} {alert.kind}{' (silenced)' if alert.silenced else ''}: "
        yield Text.assemble((printable(head), severity_style(alert.severity)), printable(alert.summary))
        if with_actions:
            yield Text(f"→ {printable(alert.action)}\n")
