"""One keep-alive HTTP connection, on a socket and httptools' parser.

`pick` runs before every job. http.client always imports `email` and `ssl`, which took a tenth of its time, and urllib3
and httpx are slower still to import.
"""

import re
import socket
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import httptools

from gpuroom_core.units import KIB, MIB

if TYPE_CHECKING:
    import ssl

_MAX_ANSWER_BYTES = 256 * MIB


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Tunnel(NamedTuple):
    proxy: Address
    headers: Mapping[str, str]


class _Answer:
    """The parser calls the methods that start with `on_`."""

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.status, self.parts = 0, list[bytes]()
        self.has_length = self.keeps_alive = self.is_complete = False

    def on_header(self, name: bytes, _value: bytes) -> None:
        self.has_length |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        self.status, self.keeps_alive = self.parser.get_status_code(), self.parser.should_keep_alive()

    def on_body(self, part: bytes) -> None:
        self.parts.append(part)

    def on_message_complete(self) -> None:
        self.is_complete = self.status >= 200


class HttpConnection:
    """Connects when it is needed. Every failure is an OSError. Not thread-safe."""

    def __init__(self, address: Address, tls: "ssl.SSLContext | None" = None, tunnel: Tunnel | None = None) -> None:
        self._address, self._tls, self._tunnel = address, tls, tunnel
        self._socket: socket.socket | None = None

    def request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None, timeout_s: float
    ) -> tuple[int, bytes]:
        if body is not None or method in ("POST", "PUT"):
            headers = {**headers, "Content-Length": str(len(body or b""))}
        message = _head(method, target, headers) + (body or b"")
        while True:
            is_reused = self._socket is not None
            try:
                connection = self._socket or self._connect(timeout_s)
                connection.settimeout(timeout_s)
                connection.sendall(message)
                answer = _receive(connection)
            except BaseException as error:
                self.close()
                # The server may have closed an idle connection, so try once more with a new one.
                if is_reused and isinstance(error, OSError) and not isinstance(error, TimeoutError):
                    continue
                raise
            if not answer.keeps_alive:
                self.close()
            return answer.status, b"".join(answer.parts)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def _connect(self, timeout_s: float) -> socket.socket:
        host, port = self._tunnel.proxy if self._tunnel else self._address
        # A name given as bytes spares the import of the IDNA codec.
        name = host.encode() if host.isascii() else host.encode("idna")
        self._socket = socket.create_connection((name, port), timeout_s)  # type: ignore[arg-type]
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tunnel:
            self._socket.sendall(
                _head("CONNECT", str(self._address), {"Host": str(self._address), **self._tunnel.headers})
            )
            if (status := _receive(self._socket, head_only=True).status) != 200:
                raise OSError(f"the proxy refuses the tunnel (HTTP {status})")
        if self._tls:
            self._socket = self._tls.wrap_socket(self._socket, server_hostname=self._address.host)
        return self._socket


def _head(method: str, target: str, headers: Mapping[str, str]) -> bytes:
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    if " " in target or any(re.search("[^ -~]", line) for line in lines):
        raise OSError("the request holds characters that HTTP does not allow")
    return "\r\n".join([*lines, "", ""]).encode()


def _receive(connection: socket.socket, *, head_only: bool = False) -> _Answer:
    answer, received_bytes = _Answer(), 0
    while not (answer.is_complete or (head_only and answer.status)):
        if not (data := connection.recv(64 * KIB)):
            if answer.status < 200 or answer.has_length:
                raise ConnectionError("the connection was closed before the answer was complete")
            answer.keeps_alive = False
            break
        if (received_bytes := received_bytes + len(data)) > _MAX_ANSWER_BYTES:
            raise OSError(f"the answer is larger than the limit of {_MAX_ANSWER_BYTES // MIB} MiB")
        try:
            answer.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise OSError("what answers there does not speak HTTP") from None
    return answer
