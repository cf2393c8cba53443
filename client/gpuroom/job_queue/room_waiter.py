"""How a queue waits for room: it asks again as soon as something on the node has changed."""

import contextlib
import os
import time
from collections.abc import Callable

from gpuroom.backends.backend import Backend
from gpuroom.launch.node_watch import NodeWatch
from gpuroom.launch.waiting import Waiter
from gpuroom_agent.ledger.claim_files import CLAIM_SUFFIX
from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_core.units import MIB

TICK_S = 0.1


class RoomWaiter(Waiter):
    def __init__(self, watch: NodeWatch, on_tick: Callable[[], None], on_reason: Callable[..., None]) -> None:
        """`on_tick` may raise an exception, which ends the wait."""
        self._watch, self._on_tick, self._on_reason = watch, on_tick, on_reason
        self._seen, self._changed_at = self._look(), time.monotonic()

    def show(self, headline: str, *reasons: str) -> None:
        self._on_reason(headline, *reasons)

    def pause(self, backend: Backend, seconds: float) -> None:
        """A server learns of a change a little later, so after one the pauses start short and then grow."""
        started_at = time.monotonic()
        while time.monotonic() - started_at < min(seconds, max(TICK_S, (started_at - self._changed_at) / 4)):
            time.sleep(TICK_S)
            self._on_tick()
            if (seen := self._look()) != self._seen:
                self._seen, self._changed_at = seen, time.monotonic()
        backend.pause(0)

    def _look(self) -> object:
        """The node's claims, its processes, and the memory that belongs to none of them."""
        claims: set[str] = set()
        with contextlib.suppress(OSError):
            claims = {name for name in os.listdir(ClaimsFolder().path) if name.endswith(CLAIM_SUFFIX)}
        gpus = self._watch.latest.reading.gpus if self._watch.latest else []
        process_ids = {process.id for gpu in gpus for process in gpu.processes or ()}
        return claims, process_ids, [(gpu.unlisted_peak_bytes or 0) // (256 * MIB) for gpu in gpus]
