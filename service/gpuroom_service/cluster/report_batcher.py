"""Commit the reports that arrive at about the same time in one transaction.

`web/gathering.py` makes the reports of a busy server arrive together. `store` then wakes the event loop once for the
whole group, and `_commit_waiting` commits the group on the writer's thread.
"""

import asyncio
from collections import deque
from concurrent.futures import Future

from gpuroom_core.errors import RequestError
from gpuroom_core.wire.report import FORMAT_VERSION, Batch, Receipt
from gpuroom_service.cluster.ingest import Ingest
from gpuroom_service.metrics.server import ServerMetrics
from gpuroom_service.store.writer import WRITE_TIMEOUT_S, Writer, too_slow

GROUP_BATCHES = 32  # A claim may have to wait for one group, so groups are small.
_MAX_WAITING_BATCHES = 4096
# The server counts as busy while the reports of different nodes come closer together than this.
_BUSY_GAP_S = 0.1


class ReportBatcher:
    def __init__(self, ingest: Ingest, writer: Writer, metrics: ServerMetrics) -> None:
        self._ingest, self._writer = ingest, writer
        self._waiting: deque[tuple[Batch, Future[Receipt]]] = deque()
        metrics.waiting_batches.set_function(lambda: len(self._waiting))
        # Only the event loop uses the attributes below.
        self._group_stored: asyncio.Event | None = None
        self._last_nodes: set[str] = set()
        self._last_at = self._busy_until = 0.0
        self._last_future: Future[Receipt] = Future()

    def submit(self, batch: Batch) -> Future[Receipt]:
        """For a caller in this process, on any thread. The future completes when the batch is on disk."""
        future = self._enqueue(batch)
        self._writer.schedule(self._commit_waiting)
        return future

    def is_busy(self) -> bool:
        return asyncio.get_running_loop().time() < self._busy_until

    async def store(self, batch: Batch) -> Receipt:
        """Returns when the batch is on disk."""
        loop, nodes = asyncio.get_running_loop(), {report.node for report in batch.reports}
        if nodes != self._last_nodes and loop.time() - self._last_at < _BUSY_GAP_S:
            self._busy_until = loop.time() + _BUSY_GAP_S
        self._last_nodes, self._last_at = nodes, loop.time()
        future = self._last_future = self._enqueue(batch)
        if self._group_stored is None:
            self._group_stored = asyncio.Event()
            loop.call_soon(self._schedule_group, self._group_stored)
        await self._group_stored.wait()
        if not future.done():
            future.cancel()
            raise too_slow()
        return future.result()

    def _schedule_group(self, stored: asyncio.Event) -> None:
        """Batches are stored in order, so the group is on disk when its last batch is."""
        loop, self._group_stored = asyncio.get_running_loop(), None
        timeout = loop.call_later(WRITE_TIMEOUT_S, stored.set)

        def finish() -> None:
            timeout.cancel()
            stored.set()

        self._last_future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(finish))
        self._writer.schedule(self._commit_waiting)

    def _enqueue(self, batch: Batch) -> Future[Receipt]:
        if batch.version != FORMAT_VERSION:
            # The status is not 400, because the agent must keep these reports until the server is upgraded.
            raise RequestError(
                409, f"This server reads report format {FORMAT_VERSION}, not {batch.version}. Upgrade it."
            )
        if len({report.node for report in batch.reports}) > 1 and any(report.reading for report in batch.reports):
            raise RequestError(422, "A batch with a reading must come from one node.")
        if len(self._waiting) >= _MAX_WAITING_BATCHES:
            raise too_slow()
        future: Future[Receipt] = Future()
        self._waiting.append((batch, future))
        return future

    def _commit_waiting(self) -> None:
        taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), GROUP_BATCHES))]
        group = [(batch, future) for batch, future in taken if future.set_running_or_notify_cancel()]
        answers = self._ingest.commit([batch for batch, _ in group]) if group else ()
        for (_, future), answer in zip(group, answers, strict=True):
            if isinstance(answer, Exception):
                future.set_exception(answer)
            else:
                future.set_result(answer)
        if len(taken) == GROUP_BATCHES:
            self._writer.schedule(self._commit_waiting)
