"""Pass on Xids. A thread does so too, because they often come while a call blocks, and no other process gets them."""

import contextlib
import threading
from collections.abc import Callable, Mapping

from gpuroom_agent.clock import uptime_s
from gpuroom_agent.drivers.nvidia.nvml import Driver
from gpuroom_agent.sampler.messages import NvmlXid, SamplerEvent

_READ_EVERY_S = 3.0
_MAX_PER_READ = 64


class XidListener:
    def __init__(
        self, driver: Driver, index_by_address: Mapping[int, int], send: Callable[[list[SamplerEvent]], None]
    ) -> None:
        self._driver, self._index_by_address, self._send = driver, index_by_address, send
        self._stop, self._reading = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def read_now(self) -> None:
        """Call this before a batch is sent, so that the Xid that ended a job arrives before the job's end."""
        if not self._reading.acquire(blocking=False):
            return
        try:
            xids: list[SamplerEvent] = []
            while len(xids) < _MAX_PER_READ and (xid := self._driver.next_xid()):
                index = self._index_by_address.get(xid.address, -1)
                xids.append(NvmlXid(uptime_s(), index, xid.gpu_instance_id, xid.code))
            if xids:
                self._send(xids)
        finally:
            self._reading.release()

    def close(self) -> None:
        self._stop.set()
        self._thread.join(1)

    def _run(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            while not self._stop.wait(_READ_EVERY_S):
                self.read_now()
