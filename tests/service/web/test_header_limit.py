import http.client
import json
import socket
from contextlib import closing, suppress

import pytest

from gpuroom_core.units import KIB, MIB
from gpuroom_service.web.header_limit import MAX_HEADER_BYTES
from support.lab import TOKENS


def connect(story):
    return socket.create_connection(("127.0.0.1", story.settings.port), timeout=20)


def exchange(connection, message):
    connection.sendall(message)
    with closing(http.client.HTTPResponse(connection)) as answer:
        answer.begin()
        return answer.status, answer.read()


def head(size_bytes):
    start, end = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nCookie: ", b"\r\n\r\n"
    return start + b"a" * (size_bytes - len(start) - len(end)) + end


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        (b"GET /healthz HTTP/1.1\r\nCookie: ", b"a"),
        (b"GET /healthz HTTP/1.1\r\n", b"A: b\r\n"),
        (b"GET /healthz?", b"a"),
        (b"POST /api/v1/reports HTTP/1.1\r\n", b"a"),
    ],
    ids=["one header", "many headers", "request line", "a header's name"],
)
def test_a_head_that_never_ends_is_refused_with_the_limit(story, start, repeated):
    with connect(story) as connection:
        status, body = exchange(connection, start + repeated * MIB)
    assert (status, "the limit is 64 KiB" in json.loads(body)["error"]) == (431, True)
    assert story.call("GET", "/healthz").status == 200


def test_each_request_of_a_connection_may_reach_the_limit_and_none_may_pass_it(story):
    sizes_bytes = (MAX_HEADER_BYTES, MAX_HEADER_BYTES, 100, MAX_HEADER_BYTES + 1)
    with connect(story) as connection:
        assert [exchange(connection, head(size))[0] for size in sizes_bytes] == [200, 200, 200, 431]


def test_a_body_does_not_count_but_its_trailers_do(story):
    start = f"POST /api/v1/reports HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKENS['agent']}\r\n".encode()
    body = b'{"version": 1, "reports": []}' + b" " * 300 * KIB
    message = start + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n" % (len(body), body)
    with connect(story) as connection:
        assert exchange(connection, message + b"\r\n")[0] == 200
        answer = b""
        with suppress(ConnectionError):
            connection.sendall(message + b"A: b\r\n" * 50_000 + b"\r\n")
            answer = connection.recv(100)
    assert answer == b""
