"""Fetch from an exporter or a Prometheus, within limits of time and size. No message holds a login."""

import re
import time
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, unquote_to_bytes, urljoin, urlsplit

import requests
from requests.auth import HTTPBasicAuth

from gpuroom_core import __version__
from gpuroom_core.addresses import is_loopback
from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.units import KIB, MIB


class Login(NamedTuple):
    token: str | None = None
    user: str | None = None
    password: str | None = None


class Answer(NamedTuple):
    status: int
    body: bytes
    redirect: str | None  # safe to show


class NoAnswer(Exception):
    """Its text is the cause, such as "connection refused"."""


class TooSlow(NoAnswer):
    pass


class TooLarge(NoAnswer):
    pass


class Endpoint:
    def __init__(self, url: str, login: Login, default_port: int, default_path: str = "") -> None:
        """A bare host name gets `default_port`. A login in the URL replaces `login`."""
        parts = _split(url.strip(), default_port)
        self.host, self._query = parts.hostname or "", parts.query
        # The query is left out, because it can hold a token.
        self.url = _without_secrets(parts._replace(path=parts.path.rstrip("/") or default_path))
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"gpuroom/{__version__}"
        if parts.username is not None:
            self._session.auth = HTTPBasicAuth(*map(unquote_to_bytes, (parts.username, parts.password or "")))
        elif login.token:
            self._session.auth = _BearerToken(login.token)
        elif login.user:
            self._session.auth = HTTPBasicAuth(login.user.encode(), (login.password or "").encode())

    def get(self, path: str, query: Mapping[str, str], timeout_s: float, max_bytes: int) -> Answer:
        """Raises NoAnswer. A redirect is not followed, because it may lead to a login page or to another node."""
        deadline, body = time.monotonic() + timeout_s, bytearray()
        too_slow = TooSlow(f"it took more than {timeout_s:g} s")
        try:
            with self._session.get(
                f"{self.url}{path}?{self._query}",
                params=query,
                timeout=timeout_s,
                stream=True,
                allow_redirects=False,
                proxies={"no_proxy": self.host} if is_loopback(self.host) else {},
            ) as response:
                for part in response.iter_content(16 * KIB):
                    body += part
                    if len(body) > max_bytes:
                        raise TooLarge(f"it is larger than the limit of {max_bytes // MIB} MiB")
                    if time.monotonic() > deadline:
                        raise too_slow
        except (OSError, ValueError) as error:
            is_slow = time.monotonic() > deadline and not isinstance(error, requests.ConnectTimeout)
            raise too_slow if is_slow else NoAnswer(_cause(error)) from None
        redirect = _redirect(self.url, response.headers["Location"]) if response.is_redirect else None
        return Answer(response.status_code, bytes(body), redirect)

    def close(self) -> None:
        self._session.close()


class _BearerToken(requests.auth.AuthBase):
    def __init__(self, token: str) -> None:
        if not re.fullmatch("[!-~]+", token):
            raise GpuroomError("The token holds a space or a character that HTTP does not allow. Copy it again.")
        self._token = token

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


def _split(url: str, default_port: int) -> SplitResult:
    has_scheme = re.match(r"\w+://", url) is not None
    try:
        parts = urlsplit(url if has_scheme else f"http://{url}")
        # An @ after the host means that a /, ? or # in a password has cut the login short.
        is_valid = "@" not in parts.path + parts.query + parts.fragment and parts.port != 0 and bool(parts.hostname)
    except ValueError:
        is_valid = False
    if not is_valid or parts.scheme not in ("http", "https") or not url.isprintable() or " " in url:
        raise GpuroomError(
            f"The URL cannot be read. Write it like http://HOST:{default_port} or https://USER:PASSWORD@HOST/PATH. "
            "In a password, write / as %2F, ? as %3F and # as %23."
        )
    return parts if has_scheme or parts.port else parts._replace(netloc=f"{parts.netloc.rstrip(':')}:{default_port}")


def _without_secrets(parts: SplitResult) -> str:
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _redirect(url: str, location: str) -> str:
    try:
        return printable(_without_secrets(urlsplit(urljoin(url, location))), 200)
    except ValueError:
        return "another address"


def _cause(error: BaseException) -> str:
    """The operating system's words. Those of `requests` are long, and hold the URL with its query."""
    if isinstance(error, requests.Timeout):
        return "the connection timed out"
    proxy = " at the proxy" if isinstance(error, requests.exceptions.ProxyError) else ""
    cause: BaseException | None = error
    while cause is not None:
        if why := getattr(cause, "verify_message", None):
            return f"its certificate is not trusted: {why.rstrip('.')}; name a private CA's file in REQUESTS_CA_BUNDLE"
        if words := getattr(cause, "strerror", None):
            return printable(words[0].lower() + words[1:], 200) + proxy
        cause = cause.__cause__ or cause.__context__
    return "the connection failed" + proxy
