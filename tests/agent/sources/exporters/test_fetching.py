"""What an exporter's address can answer, over real HTTP."""

import gzip
from base64 import b64encode

import pytest

from gpuroom_agent.sources.exporters.endpoint import Endpoint, Login, TooSlow
from gpuroom_agent.sources.exporters.page import MAX_PAGE_BYTES, fetch_page
from gpuroom_core.errors import GpuroomError
from support.exporters import dcgm
from support.programs import free_port


def endpoint(url, **login):
    return Endpoint(url, Login(**login), 9400, "/metrics")


@pytest.mark.parametrize(
    ("typed", "used"),
    [
        ("node1", "http://node1:9400/metrics"),
        ("node1:5000", "http://node1:5000/metrics"),
        ("[::1]", "http://[::1]:9400/metrics"),
        ("https://kim:secret@node1/", "https://node1/metrics"),
        ("http://node1/gpu/metrics?token=secret", "http://node1/gpu/metrics"),
    ],
)
def test_a_short_url_is_completed_and_shown_without_secrets(typed, used):
    assert endpoint(typed).url == used


@pytest.mark.parametrize(
    "url", ["", "ftp://kim:secret@a", "http://kim:secret/x@a", "kim:1#secret@a", "a:secret", "a b"]
)
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(GpuroomError, match="Write it like") as raised:
        endpoint(url)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({"status": 404}, "exporter_wrong_page", "HTTP 404"),
        ({"status": 503}, "exporter_down", "HTTP 503"),
        ({"login": "Bearer other"}, "exporter_login", "GPUROOM_EXPORTER_TOKEN"),
        ({"status": 302, "headers": {"Location": "/login?t=secret"}}, "exporter_wrong_page", "/login)"),
        ({"page": "<html>\nSign in please\n</html>"}, "exporter_wrong_page", "web page"),
        ({"page": "go_threads 4\nnode_load1 0.5\n"}, "exporter_wrong_page", "node_load1"),
        ({"page": "# HELP go_threads x\ngo_threads 4\n"}, "exporter_empty", "no GPU"),
        ({"page": "gpu_nodes_total 0\n"}, "exporter_empty", "no GPU"),
        ({"page": b"\xff\x00" * 100}, "exporter_empty", "no GPU"),
        (
            {"page": gzip.compress(b" " * (MAX_PAGE_BYTES + 1)), "headers": {"Content-Encoding": "gzip"}},
            "exporter_wrong_page",
            "limit of 16 MiB",
        ),
    ],
)
def test_a_wrong_answer_is_named(serve, changes, code, words):
    exporter = serve(dcgm())
    vars(exporter).update(changes)
    fault = fetch_page(endpoint(f"kim:secret@{exporter.address}?t=secret"))
    assert (fault.code, words in fault.sentence, "secret" in fault.sentence) == (code, True, False)


def test_no_answer_is_named(serve):
    fault = fetch_page(endpoint(f"kim:secret@127.0.0.1:{free_port()}?t=secret"))
    assert ("(connection refused)" in fault.sentence, "secret" in fault.sentence) == (True, False)
    exporter = serve()
    exporter.answering.clear()
    with pytest.raises(TooSlow):
        endpoint(exporter.url).get("", {}, 0.2, 1000)


@pytest.mark.parametrize(
    ("in_url", "login", "header"),
    [
        ("kim:p%2F@ss@", {}, f"Basic {b64encode(b'kim:p/@ss').decode()}"),
        ("", {"user": "kim", "password": "пароль"}, f"Basic {b64encode('kim:пароль'.encode()).decode()}"),
        ("", {"token": "abc"}, "Bearer abc"),
    ],
)
def test_a_login_is_sent(serve, monkeypatch, in_url, login, header):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")  # It must not be used for loopback.
    exporter = serve(dcgm())
    exporter.login = header
    assert list(fetch_page(endpoint(in_url + exporter.address, **login))) == ["node1"]
