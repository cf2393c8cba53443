"""On a busy server, let the bytes of reports wait until a group has arrived.

A report that is handled alone finds the processor's caches cold, which doubles its cost. So it waits before any of it
is parsed. Other requests do not wait.
"""

import asyncio
from collections.abc import Callable
from typing import Any, cast

import uvicorn

from gpuroom_service.cluster.report_batcher import GROUP_BATCHES
from gpuroom_service.web.header_limit import HeaderLimitProtocol
from gpuroom_service.web.joined_writes import JoinedWrites
from gpuroom_service.web.routes.reports import PATH

_GATHER_S = 0.7
_MAX_HELD_BYTES = 256 * 1024  # for each connection; a larger report is read at once
_END_OF_REQUEST_LINE = f"{PATH} HTTP/1.1\r\n".encode()
_MAX_REQUEST_LINE_BYTES = 512


class Gathering:
    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy = is_busy
        self._releases: list[Callable[[], None]] = []
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_open(self) -> bool:
        return self._timer is not None

    def join(self, release: Callable[[], None]) -> bool:
        """Returns whether the report must wait until `release` is called."""
        if self._timer is None:
            if not self._is_busy():
                return False
            self._timer = asyncio.get_running_loop().call_later(_GATHER_S, self._release_all)
        if len(self._releases) + 1 >= GROUP_BATCHES:
            self._release_all()
            return False
        self._releases.append(release)
        return True

    def _release_all(self) -> None:
        if self._timer:
            self._timer.cancel()
        releases, self._releases, self._timer = self._releases, [], None
        for release in releases:
            release()


class GatheringProtocol(HeaderLimitProtocol):
    def __init__(self, gathering: Gathering, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._gathering, self._held = gathering, b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, JoinedWrites(transport)))

    def data_received(self, data: bytes) -> None:
        if self._held:
            self._held += data
            if len(self._held) > _MAX_HELD_BYTES:
                self._release()
        elif data.find(_END_OF_REQUEST_LINE, 0, _MAX_REQUEST_LINE_BYTES) > 0 and self._gathering.join(self._release):
            self._held = data
        else:
            super().data_received(data)

    def _release(self) -> None:
        data, self._held = self._held, b""
        if data and not self.transport.is_closing():
            super().data_received(data)


class GatheringServer(uvicorn.Server):
    """uvicorn wakes ten times a second to see if it must stop. While reports are gathered, once a second is enough."""

    def __init__(self, config: uvicorn.Config, gathering: Gathering) -> None:
        super().__init__(config)
        self._gathering = gathering

    async def on_tick(self, counter: int) -> bool:
        if not self._gathering.is_open:
            return await super().on_tick(counter)
        await asyncio.sleep(0.9)
        return await super().on_tick(0)  # uvicorn renews the `Date` header only if the count is a multiple of 10.
