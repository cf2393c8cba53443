"""Send one text through Apprise. The server's routes and `--notify` both use this."""

import logging
import re
from typing import TYPE_CHECKING, Literal

from gpuroom_service.notify.notification import DeliveryError

if TYPE_CHECKING:
    import apprise

Tone = Literal["success", "warning", "failure"]


def is_usable(url: str) -> bool:
    return _sender(url) is not None


def send_text(url: str, title: str, body: str, tone: Tone) -> None:
    """Raises DeliveryError."""
    sender = _sender(url)
    if sender is None:
        raise DeliveryError("Apprise cannot use the owner's address", permanent=True)
    if not sender.notify(body, title, notify_type=tone, body_format="text"):
        raise DeliveryError("Apprise could not deliver it; try the URL with `apprise -vv`")


def as_plain_text(url: str, text: str) -> str:
    """A zero-width space keeps a process named `@everyone`, `<!channel>` or `[a](b)` from pinging or linking."""
    return text if url.startswith("mailto") else re.sub(r"([@<\]])", "\\1\u200b", text)


def _sender(url: str) -> "apprise.Apprise | None":
    import apprise  # Slow to import, and most servers never need it.

    # Its log lines can contain URLs, which are often secret.
    logging.getLogger("apprise").disabled = True
    sender = apprise.Apprise()
    return sender if sender.add(url) else None
