"""The ways in which servers and proxies end an answer."""

import socket
import threading

import pytest

from gpuroom.backends.http_connection import Address, HttpConnection

WHOLE = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello"


@pytest.fixture
def answering():
    """A connection to a server that gives one answer on each connection, a byte at a time, and then closes it."""
    listener = socket.create_server(("127.0.0.1", 0))

    def serve(answers):
        for answer in answers:
            with listener.accept()[0] as connection:
                connection.recv(4096)
                for position in range(len(answer)):
                    connection.sendall(answer[position : position + 1])

    def start(*answers):
        threading.Thread(target=serve, args=(answers,), daemon=True).start()
        return HttpConnection(Address(*listener.getsockname()))

    with listener:
        yield start


@pytest.mark.parametrize(
    "answer",
    [
        WHOLE,
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nhello",
        b"HTTP/1.1 100 Continue\r\n\r\n" + WHOLE,
    ],
)
def test_an_answer_is_read_whole_and_a_closed_connection_is_replaced(answering, answer):
    connection = answering(answer, answer)
    assert [connection.request("GET", "/", {}, None, 10) for _ in range(2)] == [(200, b"hello")] * 2


@pytest.mark.parametrize(
    ("answer", "cause"), [(WHOLE[:-1], "closed before"), (b"", "closed before"), (b"S", "does not speak HTTP")]
)
def test_an_answer_that_is_cut_off_or_is_not_http_is_an_error(answering, answer, cause):
    with pytest.raises(OSError, match=cause):
        answering(answer).request("GET", "/", {}, None, 10)


@pytest.mark.parametrize(("target", "value"), [("/a b", "x"), ("/a\r\nX: y", "x"), ("/", "x\nY: z"), ("/é", "x")])
def test_text_cannot_add_a_line_to_a_request(answering, target, value):
    with pytest.raises(OSError, match="does not allow"):
        answering().request("GET", target, {"Name": value}, None, 10)
