"""The route that agents post to."""

import asyncio
from concurrent.futures import Future

from fastapi import Request, Response

from gpuroom_core.errors import RequestError
from gpuroom_core.wire.report import Batch, Receipt
from gpuroom_service.cluster.ingest import GROUP_BATCHES
from gpuroom_service.service import Service
from gpuroom_service.store.writer import WRITE_TIMEOUT_S, too_slow
from gpuroom_service.web.limits import MAX_REPORT_BODY_BYTES, RateLimit, read_body
from gpuroom_service.web.routing import answer, caller

# On a busy server, reports wait up to this long for a group to fill. In a row they cost far less than one by one:
# they share a commit, and find the processor's caches warm.
_GATHER_S = 0.4
_BUSY_GAP_S = 0.1  # between the reports of two nodes


class ReportRoute:
    def __init__(self, service: Service) -> None:
        self._ingest = service.ingest
        self._rate = RateLimit(service.clock, per_s=30, burst=600)
        self._gate: asyncio.Event | None = None
        self._gathered = 0
        self._last_nodes: set[str] = set()
        self._last_at = self._busy_until = 0.0
        self._settled: asyncio.Event | None = None
        self._last_stored: Future[Receipt] = Future()

    async def post_reports(self, request: Request) -> Response:
        """Store an agent's reports. An empty batch only asks for the server's time."""
        loop = asyncio.get_running_loop()
        if self._gate is None and loop.time() < self._busy_until:
            self._gate, self._gathered = asyncio.Event(), 0
            loop.call_later(_GATHER_S, self._open_gate, self._gate)
        if gate := self._gate:
            self._gathered += 1
            if self._gathered == GROUP_BATCHES:
                self._open_gate(gate)
            await gate.wait()
        batch, token_info = await read_body(request, Batch, MAX_REPORT_BODY_BYTES), caller(request)
        nodes = {report.node for report in batch.reports}
        for node in nodes:
            if token_info.node not in (None, node):
                raise RequestError(403, f"This token is for the node '{token_info.node}', not '{node}'. Check --node.")
            self._rate.spend(node, "this node")
        if nodes != self._last_nodes and loop.time() - self._last_at < _BUSY_GAP_S:
            self._busy_until = loop.time() + _BUSY_GAP_S
        self._last_nodes, self._last_at = nodes, loop.time()
        stored = self._last_stored = self._ingest.enqueue(batch)
        if self._settled is None:
            self._settled = asyncio.Event()
            loop.call_soon(self._flush, self._settled)
        await self._settled.wait()
        if not stored.done():
            stored.cancel()
            raise too_slow()
        return answer(stored.result())

    def _open_gate(self, gate: asyncio.Event) -> None:
        if self._gate is gate:
            self._gate = None
        gate.set()

    def _flush(self, settled: asyncio.Event) -> None:
        """Batches are stored in order, so the last one speaks for its group, and the loop is woken only once."""
        loop, self._settled = asyncio.get_running_loop(), None
        loop.call_later(WRITE_TIMEOUT_S, settled.set)
        self._last_stored.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(settled.set))
        self._ingest.flush()
