"""Commit the reports that arrive at about the same time in one transaction.

`web/gathering.py` makes the reports of a busy server arrive together. `store` then wakes the event loop once for the
whole group, and `_commit_waiting` commits the group on the writer's thread.
"""

import asyncio
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass

from gpuroom_core.errors import RequestError
from gpuroom_core.wire.report import FORMAT_VERSION, Batch, Receipt
from gpuroom_service.cluster.ingest import Ingest
from gpuroom_service.metrics.server import ServerMetrics
from gpuroom_service.store.writer import WRITE_TIMEOUT_S, Writer, too_slow

GROUP_BATCHES = 32  # A claim may have to wait for one group, so groups are small.
_MAX_WAITING_BATCHES = 4096
# The server counts as busy while the reports of different nodes come closer together than this.
_BUSY_GAP_S = 0.1


@dataclass(slots=True)
class _Waiting:
    """Only the last batch of a group has a future, because making one for each batch is slow."""

    batch: Batch
    answer: Receipt | Exception | None = None
    future: Future[Receipt] | None = None
    is_given_up: bool = False


class ReportBatcher:
    def __init__(self, ingest: Ingest, writer: Writer, metrics: ServerMetrics) -> None:
        self._ingest, self._writer = ingest, writer
        self._waiting: deque[_Waiting] = deque()
        metrics.waiting_batches.set_function(lambda: len(self._waiting))
        # Only the event loop uses the attributes below.
        self._group: list[_Waiting] = []
        self._group_stored = asyncio.Event()
        self._last_nodes: set[str] = set()
        self._last_at = self._busy_until = 0.0

    def submit(self, batch: Batch) -> Future[Receipt]:
        """For a caller in this process, on any thread. The future completes when the batch is on disk."""
        self._check(batch)
        return self._enqueue([_Waiting(batch)])

    def is_busy(self) -> bool:
        return asyncio.get_running_loop().time() < self._busy_until

    async def store(self, batch: Batch) -> Receipt:
        """Returns when the batch is on disk."""
        loop, nodes = asyncio.get_running_loop(), {report.node for report in batch.reports}
        now = loop.time()
        if nodes != self._last_nodes and now - self._last_at < _BUSY_GAP_S:
            self._busy_until = now + _BUSY_GAP_S
        self._last_nodes, self._last_at = nodes, now
        self._check(batch)
        if not self._group:
            self._group_stored = asyncio.Event()
            loop.call_soon(self._schedule_group)
        self._group.append(waiting := _Waiting(batch))
        await self._group_stored.wait()
        if isinstance(waiting.answer, Receipt):
            return waiting.answer
        waiting.is_given_up = True
        raise waiting.answer or too_slow()

    def _schedule_group(self) -> None:
        loop, stored, group, self._group = asyncio.get_running_loop(), self._group_stored, self._group, []
        timeout = loop.call_later(WRITE_TIMEOUT_S, stored.set)

        def finish() -> None:
            timeout.cancel()
            stored.set()

        self._enqueue(group).add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(finish))

    def _check(self, batch: Batch) -> None:
        if batch.version != FORMAT_VERSION:
            # The status is not 400, because the agent must keep these reports until the server is upgraded.
            raise RequestError(
                409, f"This server reads report format {FORMAT_VERSION}, not {batch.version}. Upgrade it."
            )
        if len({report.node for report in batch.reports}) > 1 and any(report.reading for report in batch.reports):
            raise RequestError(422, "A batch with a reading must come from one node.")
        if len(self._waiting) >= _MAX_WAITING_BATCHES:
            raise too_slow()

    def _enqueue(self, group: list[_Waiting]) -> Future[Receipt]:
        """Batches are stored in order, so the group is on disk when its last batch is."""
        future = group[-1].future = Future[Receipt]()
        self._waiting.extend(group)
        self._writer.schedule(self._commit_waiting)
        return future

    def _commit_waiting(self) -> None:
        taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), GROUP_BATCHES))]
        group = [each for each in taken if not each.is_given_up]
        answers = self._ingest.commit([each.batch for each in group]) if group else ()
        for each, answer in zip(group, answers, strict=True):
            each.answer = answer
            if each.future and isinstance(answer, Exception):
                each.future.set_exception(answer)
            elif each.future and isinstance(answer, Receipt):
                each.future.set_result(answer)
        if len(taken) == GROUP_BATCHES:
            self._writer.schedule(self._commit_waiting)
