import base64
import http.server
import threading

import pytest

from gpuroom.backends.http_client import HttpClient, Unreachable
from gpuroom_core.errors import GpuroomError


class RefusingProxy(http.server.BaseHTTPRequestHandler):
    """A proxy that records the login and refuses every request."""

    def do_GET(self):
        self.server.login = self.headers["Proxy-Authorization"]
        self.send_error(407)

    def do_CONNECT(self):
        self.do_GET()


@pytest.fixture(autouse=True)
def no_exceptions(monkeypatch):
    monkeypatch.setenv("no_proxy", "")


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(("typed", "meant"), [("u:p%40w@", b"u:p@w"), ("u:p#w/?@x@", b"u:p#w/?@x"), ("", None)])
def test_a_proxy_gets_its_login(monkeypatch, scheme, typed, meant):
    with http.server.HTTPServer(("127.0.0.1", 0), RefusingProxy) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv(f"{scheme}_proxy", f"http://{typed}127.0.0.1:{proxy.server_port}/")
        with pytest.raises(Unreachable, match=r"407|another login"):
            HttpClient(f"{scheme}://gpus.invalid", None, timeout_s=60).call("GET", "server", dict)
    assert proxy.login == (meant and f"Basic {base64.b64encode(meant).decode()}")


@pytest.mark.parametrize("address", ["http://u:hunter2", "u:hunter2@proxy:x", "http://u:hunter2@", "u:hunter2@a b"])
def test_a_bad_address_is_named_but_not_quoted(monkeypatch, address):
    monkeypatch.setenv("https_proxy", address)
    with pytest.raises(GpuroomError, match="https_proxy is not a URL") as raised:
        HttpClient("https://gpus.invalid", None)
    assert "hunter" not in str(raised.value)
