"""Keep one sampler running, even if the driver hangs or crashes.

A child that hangs on a GPU is asked to exit, and is not killed at once, because killing a monitor has been known to
freeze a GPU. A new child skips that GPU. The old child exits when its call returns, which shows that the GPU has
recovered.
"""

import contextlib
import select
import subprocess
import time
from collections.abc import Collection

from msgspec import Struct

from gpuroom_agent.clock import uptime_s
from gpuroom_agent.sampler.messages import SamplerEvent
from gpuroom_agent.sampler.process import SamplerProcess
from gpuroom_agent.sampler.status import OUTSIDE
from gpuroom_core.errors import GpuroomError
from gpuroom_core.tracking.events import DriverFault
from gpuroom_core.wire.faults import Fault
from gpuroom_core.wire.report import MAX_GPUS

MAX_STUCK_CHILDREN = 4
_GPU_HANG_S = 2.0
DRIVER_HANG_S = 30.0  # Without persistence mode, nvmlInit alone can take many seconds.
_KILL_AFTER_S = 300.0
_RETRY_S = 3.0


class _Quarantine(Struct):
    fault: Fault
    retry_at: float
    check_process: SamplerProcess | None  # the GPU has recovered if this child exits without a signal


class Supervisor:
    def __init__(self, main_indices: Collection[int] = ()) -> None:
        self._main_indices = main_indices
        self._child: SamplerProcess | None = None
        self._start_at = 0.0
        self._child_reported_fault = False
        self._quarantines: dict[int, _Quarantine] = {}
        self._exiting: dict[SamplerProcess, float] = {}  # children that should exit, and since when; oldest first

    def quarantined(self) -> dict[int, Fault]:
        return {index: quarantine.fault for index, quarantine in self._quarantines.items()}

    def poll(self, timeout_s: float) -> list[SamplerEvent]:
        """Wait up to `timeout_s` for events. Restart the sampler if it has died or hangs."""
        now = uptime_s()
        self._maintain_children(now)
        child = self._child
        if child is None:
            time.sleep(timeout_s)
            return []
        # select() cannot handle the high file descriptors of a process that is also a busy server.
        poller = select.poll()
        poller.register(child.fileno(), select.POLLIN)
        if poller.poll(timeout_s * 1000):
            events = child.read()
            if events is None:
                return self._on_exit(child, uptime_s())
            self._child_reported_fault |= any(isinstance(event, DriverFault) for event in events[-1:])
            return events
        index, stuck_s = child.stuck(uptime_s())
        if index >= 0 and stuck_s >= _GPU_HANG_S:
            self._quarantines[index] = _Quarantine(Fault("gpu_hangs"), 0.0, child)
            self._stop_child(child, now)
        elif stuck_s >= DRIVER_HANG_S:
            self._stop_child(child, now)
        return []

    def close(self) -> None:
        """Release the driver. Children that do not exit in time are killed, and not waited for."""
        if self._child:
            self._stop_child(self._child, uptime_s())
        deadline = uptime_s() + 2
        for child in self._exiting:
            index, stuck_s = child.stuck(uptime_s())
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(0 if index != OUTSIDE and stuck_s >= _GPU_HANG_S else max(0, deadline - uptime_s()))
            child.process.kill()
        self._quarantines.clear()
        self._start_at = 0.0

    def _on_exit(self, child: SamplerProcess, now: float) -> list[SamplerEvent]:
        index, _ = child.stuck(now)
        self._stop_child(child, now)
        if not self._child_reported_fault and index >= 0:
            self._quarantines[index] = _Quarantine(Fault("gpu_crashes"), now + _RETRY_S, None)
            return []
        # If the child had run for a while, restart it at once and report no fault yet.
        if not self._child_reported_fault and now - child.started_at > _RETRY_S:
            return []
        self._start_at = now + _RETRY_S
        return [] if self._child_reported_fault else [DriverFault(Fault("driver_crashes"))]

    def _stop_child(self, child: SamplerProcess, now: float) -> None:
        child.request_exit()
        self._child = None
        self._exiting[child] = now

    def _maintain_children(self, now: float) -> None:
        for child, since in list(self._exiting.items()):
            if child.has_ended():
                del self._exiting[child]
            elif now - since > _KILL_AFTER_S:
                child.process.kill()
        if len(self._exiting) > MAX_STUCK_CHILDREN:
            # If the kill fails too, the children are stuck in the driver, and no further child is started.
            next(iter(self._exiting)).process.kill()
        for index, quarantine in list(self._quarantines.items()):
            self._recheck_gpu(index, quarantine, now)
        if self._child is None and now >= self._start_at and len(self._exiting) <= MAX_STUCK_CHILDREN:
            try:
                self._child = SamplerProcess(now, set(self._quarantines), main_indices=self._main_indices)
            except OSError as error:
                message = f"Cannot start the process that reads the driver: {error.strerror}. Check `ulimit -a`."
                raise GpuroomError(message) from None
            self._child_reported_fault = False

    def _recheck_gpu(self, index: int, quarantine: _Quarantine, now: float) -> None:
        check_process = quarantine.check_process
        if check_process is None:
            if now >= quarantine.retry_at and len(self._exiting) < MAX_STUCK_CHILDREN:
                quarantine.check_process = SamplerProcess(now, set(range(MAX_GPUS)) - {index}, once=True)
                self._exiting[quarantine.check_process] = now
        elif check_process.has_ended():
            if check_process.process.returncode < 0:
                quarantine.check_process, quarantine.retry_at = None, now + _RETRY_S
                return
            del self._quarantines[index]
            if self._child:
                self._child.status.set_skipped(index, False)
