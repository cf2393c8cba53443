"""Limit the size of a request's line and headers. The parser keeps all of them in memory, and has no limit itself."""

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gpuroom_core.units import KIB
from gpuroom_core.wire.api import Problem

MAX_HEADER_BYTES = 64 * KIB
# If the connection were closed while the caller still sends, the caller would get a reset and not the answer.
_CLOSE_AFTER_S = 2.0
_PROBLEM = msgspec.json.encode(
    Problem(
        f"The request line and headers are too large: the limit is {MAX_HEADER_BYTES // KIB} KiB. "
        "Shorten the URL, or send fewer cookies and headers."
    )
)
_ANSWER = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%b" % (len(_PROBLEM), _PROBLEM)
)


class HeaderLimitProtocol(HttpToolsProtocol):
    """Counts the bytes since the parser last gave a whole head or a part of a body, so trailers are limited too."""

    _allowed_bytes = MAX_HEADER_BYTES  # 0 after a refusal

    def data_received(self, data: bytes) -> None:
        # The parser never gets more than is still allowed. A usual request passes in one piece, which is not copied.
        while data and self._allowed_bytes:
            piece, data = data[: self._allowed_bytes], data[self._allowed_bytes :]
            self._allowed_bytes -= len(piece)
            super().data_received(piece)
            if (data or not self._allowed_bytes) and self.transport.is_closing():
                return
            if not self._allowed_bytes:
                self._refuse()

    def on_headers_complete(self) -> None:
        self._allowed_bytes = MAX_HEADER_BYTES
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._allowed_bytes = MAX_HEADER_BYTES
        super().on_body(body)

    def _refuse(self) -> None:
        if self.cycle and not self.cycle.response_complete:
            # A request is still being handled, and its answer must not be mixed with this one.
            self.transport.close()
        else:
            self.transport.write(_ANSWER)
            self.loop.call_later(_CLOSE_AFTER_S, self.transport.close)
