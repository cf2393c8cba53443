"""Send one text through Apprise. The server's routes and `--notify` both use this."""

import logging
import re
import time
from functools import lru_cache
from typing import Any, Literal

from gpuroom_service.notify.notification import DeliveryError, error_for_status, unconfirmed

Tone = Literal["info", "success", "warning", "failure"]

# The attributes in which Apprise's services keep their addresses.
_TARGET_LISTS = ("targets", "channels", "topics")
# Slack advises this as the limit of a message. It is also about the most that anyone reads in a chat.
_MAX_CHAT_CHARS = 4000
# Apprise adds line breaks, and escapes some characters.
_USABLE_RATIO = 0.9
# Apprise does not pass on a service's `Retry-After`.
_RATE_LIMIT_PAUSE_S = 60.0


def is_usable(url: str) -> bool:
    return _service(url) is not None


@lru_cache(maxsize=4096)
def targets_of(url: str) -> dict[str, str]:
    """Each address or channel in the URL by its name, with a text that identifies it. A lone one has no name."""
    service = _service(url)
    found = {name: f"{service.url_id()} {target}" for name, target in _targets(service)[1].items()}
    return found if len(found) > 1 else {"": next(iter(found.values()), url)}


@lru_cache(maxsize=4096)
def max_bytes_of(url: str) -> int:
    """For the title and the body together. Services count characters in different ways, but none more than bytes."""
    max_chars = getattr(_service(url), "body_maxlen", _MAX_CHAT_CHARS)
    return int(_USABLE_RATIO * (max_chars if _is_mail(url) else min(max_chars, _MAX_CHAT_CHARS)))


def send_text(url: str, title: str, body: str, tone: Tone, target: str = "", timeout_s: float | None = None) -> None:
    """`target` is one of `targets_of`. Raises DeliveryError."""
    import apprise

    service = _service(url)
    attribute, targets = _targets(service)
    if service is None or (target and target not in targets):
        raise DeliveryError("Apprise cannot use the address", "refused")
    if target:
        setattr(service, attribute, [targets[target]])
        service.cc, service.bcc = set(), set()
    if timeout_s and not re.search("[?&][rc]to=", url):
        # Mail has only one time limit, for all steps.
        setattr(service, "socket_connect_timeout" if _is_mail(url) else "socket_read_timeout", timeout_s)
    room_bytes = max(1, max_bytes_of(url) - len(title.encode()))
    if len(body.encode()) > room_bytes:
        body = body.encode()[: max(1, room_bytes - 3)].decode(errors="ignore") + "…"
    started = time.monotonic()
    with apprise.Apprise(service).notify(body, title, notify_type=tone, body_format="text") as result:
        if result:
            return
        log = " ".join(entry.message for entry in result.logs())
    # Only the status is taken from its log, because the rest can hold parts of the URL, which is often a secret.
    status = int(found[1]) if (found := re.search(r"error=([1-5][0-9]{2})\b", log)) else None
    is_unreachable = "onnection error" in log
    if timeout_s and status is None and time.monotonic() - started >= timeout_s:
        raise unconfirmed(timeout_s)
    if len(service) > 1 and not is_unreachable:
        raise DeliveryError("some of the URL's targets do not take it; give each a route of its own", "unconfirmed")
    if status:
        raise error_for_status(status, retry_after_s=_RATE_LIMIT_PAUSE_S if status == 429 else 0.0)
    service_name = "the mail server" if _is_mail(url) else "the service"
    if is_unreachable:
        raise DeliveryError(f"{service_name} cannot be reached, or refuses the login")
    raise DeliveryError(f"{service_name} refuses this address or this message")


def as_plain_text(url: str, text: str) -> str:
    """A zero-width space keeps a process named `@everyone`, `<!channel>` or `[a](b)` from pinging or linking."""
    return text if _is_mail(url) else re.sub(r"([@<\]])", "\\1\u200b", text)


def _is_mail(url: str) -> bool:
    return url.lower().startswith("mailto")


def _targets(service: Any) -> tuple[str, dict[str, object]]:
    """The attribute that lists them, and each by its name. Every user sees the name, so a secret one gets a number."""
    attribute = next((name for name in _TARGET_LISTS if isinstance(getattr(service, name, None), list)), "")
    found = list(getattr(service, attribute, ()))
    if type(service).__name__ == "NotifyEmail":
        found += [(False, address) for address in sorted(service.cc | service.bcc)]
        return attribute, {address: (name, address) for name, address in found}
    if not found or len(found) != len(service) or getattr(service, "cc", None) or getattr(service, "bcc", None):
        return "", {}  # It sends to all of them in one request.
    return attribute, {
        each if attribute == "channels" and each else f"target {number}": each for number, each in enumerate(found, 1)
    }


def _service(url: str) -> Any:
    import apprise  # Slow to import, and most servers never need it.

    # Its log lines can contain URLs, which are often secret. The route's own time limit applies in place of its own.
    logging.getLogger("apprise").propagate = False
    return apprise.Apprise.instantiate(url, asset=apprise.AppriseAsset(service_timeout=0))
