"""The requests session that alerts are sent with."""

import ssl
from typing import Any

import requests
from requests.adapters import HTTPAdapter


class _SystemTrustAdapter(HTTPAdapter):
    """By default requests trusts only its own list of CAs. A site's private CAs are in the system's store."""

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, ssl_context=ssl.create_default_context(), **options)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, ssl_context=ssl.create_default_context(), **options)


def new_session(*, https: bool) -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # Otherwise it would send the passwords in ~/.netrc.
    if https:  # Loading the system's CAs takes tens of milliseconds.
        session.mount("https://", _SystemTrustAdapter())
    return session
