"""Chat and mail, through Apprise."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import quote

from gpuroom_core.errors import GpuroomError
from gpuroom_service.notify.channels.apprise_client import Tone, as_plain_text, is_usable, send_text
from gpuroom_service.notify.notification import Notification, link
from gpuroom_service.settings import AlertRoute

_MAX_ALERTS_IN_FULL = 10
_MAX_DEATHS_IN_FULL = 2  # Each has a whole post-mortem.
# A user name comes from a node, and must not be able to add recipients or settings to a URL.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


def address_of(user: str, route: AlertRoute, owners: Mapping[str, str]) -> str | None:
    if user in owners:
        return owners[user]
    if route.owner_pattern and _PLAIN_NAME.fullmatch(user):
        return route.owner_pattern.replace("{user}", user)
    return None


def check_url(route: AlertRoute) -> None:
    if not is_usable(_with_recipient(route.url, "someone@example.org") if route.to_owner else route.url):
        raise GpuroomError(
            f"Apprise cannot use the URL of route {route.label}. Its manual lists the forms that it takes."
        )


def send(
    route: AlertRoute, notifications: Sequence[Notification], external_url: str, owners: Mapping[str, str]
) -> None:
    first, url = notifications[0], route.url
    if first.owner is not None:
        address = address_of(first.owner, route, owners) or ""
        url = address if "://" in address else address and _with_recipient(url, address)
    where = as_plain_text(url, first.alert.node) if len(notifications) == 1 else f"{len(notifications)} alerts"
    status = first.alert.severity if first.ended_at is None else "crashed" if first.crash else "resolved"
    in_full = _MAX_DEATHS_IN_FULL if first.crash else _MAX_ALERTS_IN_FULL
    paragraphs = [
        f"{as_plain_text(url, _text_of(notification))}\n{link(notification.alert, external_url)}"
        for notification in notifications[:in_full]
    ]
    if rest := notifications[in_full:]:
        names = list(dict.fromkeys(notification.alert.node for notification in rest))
        paragraphs.append(as_plain_text(url, f"And {len(rest)} more, on {', '.join(names)}."))
    tone: Tone = "success" if status == "resolved" else "failure" if first.crash or status == "critical" else "warning"
    send_text(url, f"[{status}] {first.alert.kind}: {where}", "\n\n".join(paragraphs), tone)


def _text_of(notification: Notification) -> str:
    alert = notification.alert
    return (
        f"Over: {alert.summary}"
        if notification.ended_at and not notification.crash
        else f"{alert.summary}\n{alert.action}"
    )


def _with_recipient(url: str, address: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}to={quote(address, safe='')}"
