"""Chat and mail, through Apprise."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote

from gpuroom_core.errors import GpuroomError
from gpuroom_service.notify.notification import DeliveryError, Notification, link
from gpuroom_service.settings import AlertRoute

if TYPE_CHECKING:
    import apprise

_MAX_ALERTS_IN_FULL = 10
# A user name comes from a node, and must not be able to add recipients or settings to a URL.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


def address_of(user: str, route: AlertRoute, owners: Mapping[str, str]) -> str | None:
    if user in owners:
        return owners[user]
    if route.owner_pattern and _PLAIN_NAME.fullmatch(user):
        return route.owner_pattern.replace("{user}", user)
    return None


def check_url(route: AlertRoute) -> None:
    if _sender(_with_recipient(route.url, "someone@example.org") if route.to_owner else route.url) is None:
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
    sender = _sender(url)
    if sender is None:
        raise DeliveryError("Apprise cannot use the owner's address", permanent=True)
    as_text = (lambda text: text) if url.startswith("mailto") else _escape_chat_markup
    where = as_text(first.alert.node) if len(notifications) == 1 else f"{len(notifications)} alerts"
    title = f"[{'resolved' if first.ended_at else first.alert.severity}] {first.alert.kind}: {where}"
    paragraphs = [
        as_text(
            f"Over: {notification.alert.summary}"
            if notification.ended_at
            else f"{notification.alert.summary}\n{notification.alert.action}"
        )
        + f"\n{link(notification.alert, external_url)}"
        for notification in notifications[:_MAX_ALERTS_IN_FULL]
    ]
    if rest := notifications[_MAX_ALERTS_IN_FULL:]:
        names = ", ".join(dict.fromkeys(notification.alert.node for notification in rest))
        paragraphs.append(as_text(f"And {len(rest)} more, on {names}."))
    kind = "success" if first.ended_at else "failure" if first.alert.severity == "critical" else "warning"
    if not sender.notify("\n\n".join(paragraphs), title, notify_type=kind, body_format="text"):
        raise DeliveryError("Apprise could not deliver it; try the URL with `apprise -vv`")


def _escape_chat_markup(text: str) -> str:
    """A zero-width space keeps a process named `@everyone`, `<!channel>` or `[a](b)` from pinging or linking."""
    return re.sub(r"([@<\]])", "\\1\u200b", text)


def _with_recipient(url: str, address: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}to={quote(address, safe='')}"


def _sender(url: str) -> "apprise.Apprise | None":
    import apprise  # Slow to import, and most servers never need it.

    # Its log lines can contain URLs, which are often secret.
    logging.getLogger("apprise").disabled = True
    sender = apprise.Apprise()
    return sender if sender.add(url) else None
