"""POST some JSON to a receiver."""

import base64
import http.client
import urllib.error
import urllib.request
from urllib.parse import unquote, urlsplit

import msgspec

from gpuroom_core import __version__
from gpuroom_core.addresses import is_loopback
from gpuroom_core.errors import GpuroomError
from gpuroom_service.notify.notification import DeliveryError
from gpuroom_service.settings import AlertRoute

_TIMEOUT_S = 8


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET and no body, and call that success."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def check_url(route: AlertRoute) -> None:
    try:
        parts = urlsplit(route.url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not route.url.isascii() or " " in route.url:
        raise GpuroomError(f"The {route.channel} address is not a URL. Write it like https://HOST/PATH.")


def post_json(url: str, body: object) -> None:
    parts = urlsplit(url)
    headers = {"Content-Type": "application/json", "User-Agent": f"gpuroom/{__version__}"}
    if parts.username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    bare_url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    proxies = urllib.request.ProxyHandler({} if is_loopback(parts.hostname or "") else None)
    request = urllib.request.Request(bare_url, msgspec.json.encode(body), headers)
    try:
        urllib.request.build_opener(proxies, _NoRedirects).open(request, timeout=_TIMEOUT_S).close()
    except urllib.error.HTTPError as error:
        error.close()
        raise DeliveryError(
            f"the receiver answered HTTP {error.code}", permanent=error.code in (400, 413, 422)
        ) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", error)
        raise DeliveryError(f"no answer ({getattr(reason, 'strerror', None) or type(reason).__name__})") from None
