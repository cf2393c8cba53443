"""POST JSON to a receiver."""

from urllib.parse import unquote_to_bytes, urlsplit

import msgspec

from gpuroom_core import __version__
from gpuroom_core.addresses import is_loopback
from gpuroom_core.errors import GpuroomError
from gpuroom_service.notify.notification import DeliveryError
from gpuroom_service.settings import AlertRoute

_TIMEOUT_S = 8


def check_url(route: AlertRoute) -> None:
    try:
        parts = urlsplit(route.url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not route.url.isascii() or " " in route.url:
        raise GpuroomError(f"The {route.channel} address is not a URL. Write it like https://HOST/PATH.")


def post_json(url: str, body: object) -> None:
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
                timeout=_TIMEOUT_S,
                stream=True,  # The answer's body is not read, so its size does not matter.
            )
            response.close()
    except (OSError, ValueError) as error:
        # The error's own text contains the URL, which is often a secret.
        raise DeliveryError(f"no answer ({_root_cause(error)})") from None
    if (status := response.status_code) >= 300:
        raise DeliveryError(f"the receiver answered HTTP {status}", permanent=status in (400, 413, 422))


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or type(error).__name__
