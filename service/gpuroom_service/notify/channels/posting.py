"""POST JSON to a receiver."""

import re
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import msgspec

from gpuroom_core import __version__
from gpuroom_core.addresses import is_loopback
from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.units import MINUTE_S
from gpuroom_service.notify.notification import DeliveryError, error_for_status, unconfirmed
from gpuroom_service.settings import AlertRoute

_CONNECT_TIMEOUT_S = 8
_MAX_RETRY_AFTER_S = 5 * MINUTE_S
_REASON_CHARS = 100


def check_url(route: AlertRoute) -> None:
    try:
        parts = urlsplit(route.url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not route.url.isascii() or " " in route.url:
        raise GpuroomError(f"The {route.channel} address is not a URL. Write it like https://HOST/PATH.")


def post_json(url: str, body: object, timeout_s: float) -> None:
    """Raises DeliveryError."""
    # requests takes time and memory to import, and many servers have no route.
    import requests

    from gpuroom_service.notify.channels.session import new_session

    parts = urlsplit(url)
    login = (unquote_to_bytes(parts.username or ""), unquote_to_bytes(parts.password or ""))
    try:
        with new_session(https=parts.scheme == "https") as session:
            response = session.post(
                url,
                msgspec.json.encode(body),
                headers={"Content-Type": "application/json", "User-Agent": f"gpuroom/{__version__}"},
                auth=None if parts.username is None else requests.auth.HTTPBasicAuth(*login),
                proxies={} if is_loopback(parts.hostname or "") else requests.utils.get_environ_proxies(url),
                allow_redirects=False,  # A redirect would be followed with a GET and no body.
                timeout=(min(timeout_s, _CONNECT_TIMEOUT_S), timeout_s),
                stream=True,  # Only the start of the answer is read, so its size does not matter.
            )
            status, retry_after = response.status_code, response.headers.get("Retry-After", "")
            reason = next(response.iter_content(1024), b"") if status == 400 else b""
            response.close()
    except requests.ReadTimeout:
        raise unconfirmed(timeout_s) from None
    except (OSError, ValueError) as error:
        # The error's own text contains the URL, which is often a secret.
        raise DeliveryError(f"no answer ({_root_cause(error)})") from None
    if status >= 300:
        retry_after_s = min(_MAX_RETRY_AFTER_S, int(retry_after)) if re.fullmatch("[0-9]{1,9}", retry_after) else 0
        raise error_for_status(status, _without_url(reason.decode(errors="replace"), url), retry_after_s)


def _without_url(reason: str, url: str) -> str:
    """Every user sees the reason, and a receiver may quote parts of its URL in it."""
    parts = {part for text in (url, unquote(url)) for part in re.split(r"[\W_]", text) if len(part) > 3}
    for part in sorted(parts, key=len, reverse=True):
        reason = reason.replace(part, "…")
    return printable(" ".join(reason.split()), _REASON_CHARS)


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or type(error).__name__
