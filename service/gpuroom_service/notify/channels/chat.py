"""Chat and mail, through Apprise. A message has its first alerts in full, and names the places of the others."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from gpuroom_core.wire.alert_api import AlertView
from gpuroom_core.wire.values import severity_rank
from gpuroom_service.notify.channels.apprise_client import Tone, as_plain_text, max_bytes_of, send_text
from gpuroom_service.notify.notification import Destination, Message, Notification, link

_MAX_ALERTS_IN_FULL = 10
_MAX_DEATHS_IN_FULL = 2  # Each has a whole post-mortem.
_TONES: dict[str, Tone] = {"critical": "failure", "resolved": "success", "no longer sent": "info"}


def compose(destination: Destination, notifications: Sequence[Notification]) -> Message:
    url, max_bytes = destination.url, max_bytes_of(destination.url)

    def size_bytes(count: int, in_full: int) -> int:
        return len("".join(_texts(destination, notifications[:count], in_full)).encode())

    # Name as many alerts as possible, and then give as many of them in full as there is room for.
    count = max(1, bisect_right(range(1, len(notifications) + 1), max_bytes, key=lambda count: size_bytes(count, 1)))
    most = min(count, _MAX_DEATHS_IN_FULL if notifications[0].crash else _MAX_ALERTS_IN_FULL)
    in_full = next((number for number in range(most, 1, -1) if size_bytes(count, number) <= max_bytes), 1)
    title, body = _texts(destination, notifications[:count], in_full)
    status = _status(notifications[:count])
    tone: Tone = "failure" if notifications[0].crash else _TONES.get(status, "warning")
    return Message(count, partial(send_text, url, title, body, tone, destination.target, destination.route.timeout_s))


def _status(notifications: Sequence[Notification]) -> str:
    if notifications[0].ended_at:
        return "crashed" if notifications[0].crash else "no longer sent" if notifications[0].still_fires else "resolved"
    return max((each.alert.severity for each in notifications), key=severity_rank)


def _texts(destination: Destination, notifications: Sequence[Notification], in_full: int) -> tuple[str, str]:
    url, first = destination.url, notifications[0].alert
    alerts = sorted((each.alert for each in notifications), key=lambda alert: -severity_rank(alert.severity))
    paragraphs = [
        as_plain_text(url, f"{alert.summary}\n{alert.action}".rstrip()) + f"\n{link(alert, destination.external_url)}"
        for alert in alerts[:in_full]
    ]
    if rest := alerts[in_full:]:
        page = "alerts?since=1d" if notifications[0].ended_at or notifications[0].crash else "alerts"
        places = as_plain_text(url, f"And {len(rest)} more, on {_name_places(rest)}.")
        paragraphs.append(f"{places}\n{destination.external_url}/#/{page}")
    where = as_plain_text(url, first.node) if len(alerts) == 1 else f"{len(alerts)} alerts"
    return f"[{_status(notifications)}] {first.kind}: {where}", "\n\n".join(paragraphs)


def _name_places(alerts: Sequence[AlertView]) -> str:
    labels = defaultdict[str, dict[str, None]](dict)
    for alert in alerts:
        labels[alert.node].update({alert.gpu_label: None} if alert.gpu_label else {})
    return "; ".join(f"{node} GPU {', '.join(sorted(own))}" if own else node for node, own in labels.items())
