"""Send requests to a gpuroom server."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote_to_bytes, urlencode, urlsplit

import msgspec

from gpuroom.backends.http_connection import Address, HttpConnection, Tunnel
from gpuroom_core import __version__
from gpuroom_core.addresses import is_loopback
from gpuroom_core.errors import GpuroomError, RequestError
from gpuroom_core.text import printable
from gpuroom_core.wire.api import Problem, Server
from gpuroom_core.wire.compatibility import VERSION_HEADER, request_for_server

if TYPE_CHECKING:
    import ssl

T = TypeVar("T")


class Unreachable(GpuroomError):
    """No gpuroom server answered."""


class Untrusted(Unreachable):
    """The server's certificate is not trusted. `fault` is the message without the advice on how to fix it."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"{fault} For a private CA, set GPUROOM_CA_FILE.")
        self.fault = fault


class HttpClient:
    """One keep-alive connection. Not thread-safe."""

    def __init__(self, url: str, token: str | None, ca_file: str | None = None, timeout_s: float = 10) -> None:
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, parts.port
        except ValueError:
            host = None
        if not host or parts.scheme not in ("http", "https") or not (url.isascii() and url.isprintable()) or " " in url:
            raise GpuroomError("The server's address is not a URL. Write it like http://HOST:9478.")
        if parts.username is not None:
            raise GpuroomError("The server's URL must not hold a user or password. Put the token in GPUROOM_TOKEN.")
        if token and not (token.isascii() and token.isprintable()):
            raise GpuroomError("The token holds characters that no token has. Copy it again.")
        self.url = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
        self.token = token
        self._prefix = f"{parts.path.rstrip('/')}/api/v1/"
        proxy, login = (None, {}) if is_loopback(host) else _proxy_for(parts.scheme, host)
        self._headers, self._timeout_s = {"Host": parts.netloc, VERSION_HEADER: __version__}, timeout_s
        self._features: list[str] | None = None
        if parts.scheme == "https":
            tunnel = Tunnel(proxy, login) if proxy else None
            self._connection = HttpConnection(Address(host, port or 443), _tls_context(ca_file), tunnel)
        else:
            self._connection = HttpConnection(proxy or Address(host, port or 80))
            if proxy:
                self._prefix, self._headers = f"{self.url}/api/v1/", self._headers | login

    def call(
        self,
        method: str,
        route: str,
        answer: type[T],
        *,
        query: Mapping[str, object] | None = None,
        body: object = None,
        token: str | None = None,
    ) -> T:
        status, content = self.exchange(method, route, query=query, body=body, token=token)
        return self.decode(status, content, answer)

    def exchange(
        self,
        method: str,
        route: str,
        *,
        query: Mapping[str, object] | None = None,
        body: object = None,
        token: str | None = None,
        timeout_s: float | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> tuple[int, bytes]:
        given = {name: value for name, value in (query or {}).items() if value is not None}
        target = self._prefix + route + (f"?{urlencode(given, errors='replace')}" if given else "")
        headers = {**self._headers, **(headers or {})}
        if bearer := token or self.token:
            headers["Authorization"] = f"Bearer {bearer}"
        if body is not None:
            headers["Content-Type"] = "application/json"
        content = None if body is None else msgspec.json.encode(request_for_server(body, self.features))
        try:
            return self._connection.request(method, target, headers, content, timeout_s or self._timeout_s)
        except (OSError, UnicodeError) as error:
            raise _unreachable(self.url, error) from None

    def decode(self, status: int, content: bytes, answer: type[T]) -> T:
        if 200 <= status < 300:
            try:
                return msgspec.json.decode(content or b"null", type=answer)
            except (msgspec.DecodeError, UnicodeError) as error:
                # This is not an outage: the server may have done what was asked, so the caller must not fall back.
                raise GpuroomError(
                    f"The answer from {self.url} cannot be read ({printable(str(error), 200)}). "
                    "If it is no gpuroom server, check the URL. If it is, upgrade gpuroom on this machine."
                ) from None
        try:
            problem = msgspec.json.decode(content, type=Problem)
        except (msgspec.DecodeError, UnicodeError):
            if status == 407:
                raise Unreachable(f"The proxy before {self.url} wants another login. Check http_proxy.") from None
            if status == 413:
                raise RequestError(status, f"A proxy before {self.url} refuses a request of this size.") from None
            raise Unreachable(
                f"What answers at {self.url} (HTTP {status}) is no gpuroom server. Check the URL."
            ) from None
        raise RequestError(status, printable(problem.error, 2000), problem.code)

    def features(self) -> list[str]:
        """The newer request fields that the server reads. 512f7a3 lists none."""
        if self._features is None:
            self._features = self.call("GET", "server", Server).features
        return self._features

    def forget_features(self) -> None:
        self._features = None

    def close(self) -> None:
        self._connection.close()


def _unreachable(url: str, error: Exception) -> Unreachable:
    if why := getattr(error, "verify_message", None):  # Only ssl.SSLCertVerificationError has one.
        return Untrusted(f"No answer from {url}: its certificate is not trusted ({why}).")
    cause = printable(getattr(error, "strerror", None) or str(error) or type(error).__name__, 200)
    fix = "Check the URL (--url or GPUROOM_URL), and that `gpuroom up` or `gpuroom serve` runs there."
    return Unreachable(f"No answer from {url}: {cause}. {fix}")


def _tls_context(ca_file: str | None) -> "ssl.SSLContext":
    import ssl

    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise GpuroomError(f"Cannot read the CA file {ca_file}: {error.strerror}. It must be a PEM file.") from None


def _proxy_for(scheme: str, host: str) -> tuple[Address | None, dict[str, str]]:
    """Returns the proxy's address and its authorization header."""
    # urllib.request is slow to import, and most machines have no proxy.
    if not any(name.lower() == f"{scheme}_proxy" for name in os.environ):
        return None, {}
    from base64 import b64encode
    from urllib.request import getproxies, proxy_bypass

    address = getproxies().get(scheme)
    if not address or proxy_bypass(host):
        return None, {}
    # Remove the login first: urlsplit would cut it at a `#` or `/`, and show the password in its error message.
    login, _, host_and_port = address.strip().split("://", 1)[-1].rpartition("@")
    try:
        parts = urlsplit(f"//{host_and_port}")
        proxy = Address(parts.hostname or "", parts.port or 80)
    except ValueError:
        proxy = Address("", 0)
    if not proxy.host or not host_and_port.isprintable() or " " in host_and_port:
        raise GpuroomError(f"{scheme}_proxy is not a URL. Write it like http://USER:PASSWORD@HOST:3128.")
    secret = b64encode(unquote_to_bytes(os.fsencode(login if ":" in login else f"{login}:"))).decode()
    return proxy, {"Proxy-Authorization": f"Basic {secret}"} if login else {}
