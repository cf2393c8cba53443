"""Send an answer's head and body in one packet. uvicorn writes them separately, and each write wakes the caller."""

import asyncio
from typing import Any

from gpuroom_core.units import KIB

_MAX_JOINED_BYTES = 16 * KIB  # More is written at once, so that a slow reader still slows the writer.


class JoinedWrites:
    """A transport that joins all that is written in one turn of the event loop."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._unsent = transport, b""
        self._call_soon, self.is_closing = asyncio.get_running_loop().call_soon, transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if len(self._unsent) + len(data) > _MAX_JOINED_BYTES:
            self._flush()
            self._transport.write(data)
            return
        if not self._unsent:
            self._call_soon(self._flush)
        self._unsent += data

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        data, self._unsent = self._unsent, b""
        if data and not self.is_closing():
            self._transport.write(data)
