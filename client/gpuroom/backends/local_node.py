"""This machine's GPUs, read directly, for when there is no server."""

from collections.abc import Collection
from contextlib import closing

from gpuroom_agent.clock import boot_epoch_s
from gpuroom_agent.saved_state import fresh_tracker
from gpuroom_agent.sources.nvml import NvmlSource
from gpuroom_core.wire.report import Ending, Reading


class LocalNode:
    def __init__(self, name: str, only: Collection[int] | None = None, *, patient: bool = False) -> None:
        self.name = name
        # Users may call this node by different names, but must agree on the ids of its processes.
        self.watch = NvmlSource(name, fresh_tracker("local"), boot_epoch_s(), only, patient=patient)

    def read(self, watch_s: float = 0.0) -> tuple[Reading, list[Ending]]:
        """Watch for `watch_s`, and at least until every GPU has answered or failed to. Also returns what has ended."""
        watch = self.watch
        until = watch.now() + watch_s
        watch.poll(0)
        while not watch.ready or watch.now() < until:
            watch.poll(min(0.25, max(0.0, until - watch.now())) if watch.ready else 0.25)
        return watch.reading(watch.now()), watch.tracker.take_history()[1]

    def close(self) -> None:
        self.watch.close()


def read_once(name: str) -> Reading:
    with closing(LocalNode(name)) as local:
        return local.read()[0]
