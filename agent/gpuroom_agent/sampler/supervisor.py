"""Keep the GPUs read, even if the driver is slow, hangs or crashes.

The first sampler reads all GPUs. If it blocks or crashes on one, a second sampler is started that skips that GPU, and
so on. When an earlier sampler works again, the later ones are asked to exit.

A sampler that blocks stays. It is the only one that gets the Xids of its GPU, a new one would have to pay for a slow
start again, and killing a monitor has been known to freeze a GPU.
"""

import time
from collections.abc import Callable, Collection, Iterable, Sequence

from gpuroom_agent.drivers.nvidia.limits import HANG_S, SLOW_START_S, START_S
from gpuroom_agent.sampler.messages import NvmlXid, SamplerEvent
from gpuroom_agent.sampler.process import SamplerProcess, wait_for_output
from gpuroom_agent.sampler.status import OUTSIDE, WHOLE_DRIVER, StartTimes
from gpuroom_core.errors import GpuroomError
from gpuroom_core.tracking.events import DeviceList, DriverFault, SamplerHealth
from gpuroom_core.wire.faults import Fault

MAX_CHILDREN = 5
KILL_AFTER_S = 300.0
_RETRY_S = 3.0
# For a call while a later sampler starts. An earlier one has shown how fast the driver is.
_LATER_HANG_S = 2.0
_WATCH_CLOSELY_S = 0.25


class _Sampler:
    """A sampler that skips some GPUs. It outlasts its processes."""

    def __init__(self, skipped: frozenset[int]) -> None:
        self.skipped = skipped
        self.child: SamplerProcess | None = None
        self.start_at = self.started_at = self.heard_at = 0.0
        self.start_times = StartTimes(None, None)
        self.has_read = False  # its present process has read every GPU once
        self.state: dict[type, SamplerEvent] = {}  # its latest DeviceList and SamplerHealth
        self.failed_on: int | None = None  # the GPU, WHOLE_DRIVER or OUTSIDE, until it works again
        self.failed_at = float("-inf")
        self.gpu_fault: Fault | None = None
        self.kill_after_s = KILL_AFTER_S


class Supervisor:
    def __init__(
        self,
        main_indices: Collection[int] = (),
        *,
        clock: Callable[[], float] = time.monotonic,
        start_child: Callable[[Iterable[int], Iterable[int]], SamplerProcess] = SamplerProcess,
        wait: Callable[[Sequence[SamplerProcess], float], list[SamplerProcess]] = wait_for_output,
    ) -> None:
        self._main_indices, self._clock, self._start_child, self._wait = main_indices, clock, start_child, wait
        self._samplers = [_Sampler(frozenset())]
        self._in_use: _Sampler | None = None  # whose readings were passed on last
        self._exiting: dict[SamplerProcess, float] = {}  # children that should exit, and since when
        self._has_hung = False

    def gpu_faults(self) -> dict[int, Fault]:
        return {s.failed_on: s.gpu_fault for s in self._samplers if s.failed_on is not None and s.gpu_fault}

    def pid_in_use(self) -> int | None:
        """The process whose readings are passed on."""
        return self._in_use.child.process.pid if self._in_use and self._in_use.child else None

    def slow_start(self) -> Fault | None:
        """What the samplers are waiting for, if that takes long and there are no readings meanwhile."""
        sampler = next((each for each in self._samplers if each.gpu_fault is None), self._samplers[-1])
        if self._samplers[-1].has_read or not sampler.child or self._clock() - sampler.started_at < SLOW_START_S:
            return None
        target, _ = sampler.child.status.current_call()
        return Fault("slow_start", (f"GPU {target}" if target >= 0 else "the driver",))

    def poll(self, timeout_s: float) -> list[SamplerEvent]:
        """Wait up to `timeout_s` for events. Start further samplers as they are needed."""
        now, first = self._clock(), self._samplers[0]
        self._maintain_children(now)
        if len(self._samplers) > 1 or not first.has_read or now - first.heard_at > _LATER_HANG_S:
            timeout_s = min(timeout_s, _WATCH_CLOSELY_S)
        readable = self._wait([sampler.child for sampler in self._samplers if sampler.child], timeout_s)
        now, events = self._clock(), list[SamplerEvent]()
        for sampler in self._samplers:  # The list can change behind the current position.
            if sampler.child in readable:
                events += self._read(sampler, sampler.child, now)
        for sampler in self._samplers:
            if sampler.child and sampler.child not in readable:
                events += self._check_for_hang(sampler, sampler.child, now)
        return events

    def close(self) -> None:
        """Release the driver. Children that do not exit in time are killed, and not waited for."""
        for sampler in self._samplers:
            self._stop(sampler)
        deadline = self._clock() + 2
        for child in self._exiting:
            target, since = child.status.current_call()
            is_blocked = target != OUTSIDE and self._clock() - since >= _LATER_HANG_S
            if not child.has_ended(0 if is_blocked else max(0, deadline - self._clock())):
                child.kill()
        self._samplers, self._in_use, self._has_hung = [_Sampler(frozenset())], None, False

    def _read(self, sampler: _Sampler, child: SamplerProcess, now: float) -> list[SamplerEvent]:
        events, sampler.heard_at = child.read(), now
        if events is None:
            return self._on_crash(sampler, child, now)
        xids: list[SamplerEvent] = [event for event in events if type(event) is NvmlXid]
        if events and isinstance(events[-1], DriverFault):
            self._stop(sampler)
            sampler.start_at = now + _RETRY_S
            return [*xids, events[-1]] if sampler is self._samplers[-1] else xids
        state_before = list(sampler.state.values())
        sampler.state |= {type(event): event for event in events if type(event) in (DeviceList, SamplerHealth)}
        if len(xids) == len(events):
            return xids
        if not sampler.has_read:
            sampler.has_read, sampler.start_times = True, child.status.start_times()
        # A sampler whose calls keep taking too long must not replace one that reads the other GPUs well.
        if sampler is not self._in_use and self._in_use in self._later(sampler) and now - sampler.failed_at < _RETRY_S:
            return xids
        self._drop_later(sampler)
        sampler.failed_on, sampler.gpu_fault, self._has_hung = None, None, False
        previous, self._in_use = self._in_use, sampler
        return events if previous is sampler else [*state_before, *events]

    def _on_crash(self, sampler: _Sampler, child: SamplerProcess, now: float) -> list[SamplerEvent]:
        (target, _), had_worked = child.status.current_call(), sampler.has_read and now - sampler.started_at > _RETRY_S
        sampler.start_times = child.status.start_times()
        self._stop(sampler)
        if target < 0 and had_worked:
            return []  # It is started again at once.
        sampler.start_at = now + _RETRY_S
        if target >= 0:
            self._start_later(sampler, target, now)
            sampler.gpu_fault = Fault("gpu_crashes")
            return []
        return [DriverFault(Fault("driver_crashes"))] if sampler is self._samplers[-1] else []

    def _check_for_hang(self, sampler: _Sampler, child: SamplerProcess, now: float) -> list[SamplerEvent]:
        target, since = child.status.current_call()
        # Outside the driver, it may only have waited for this process to read the pipe.
        lasted_s = now - (max(since, sampler.heard_at) if target == OUTSIDE else since)
        if not sampler.has_read:
            sampler.start_times = child.status.start_times()
        if lasted_s < self._limit_s(sampler, target):
            self._compare_first_gpu(sampler, target, lasted_s, now)
            return []
        if target >= 0 or sampler.has_read:
            self._start_later(sampler, target, now)
            sampler.gpu_fault = Fault("gpu_hangs") if target >= 0 else None
        if lasted_s > sampler.kill_after_s:
            # The limit grows, so that even the slowest driver gets the time to start.
            child.kill()
            self._stop(sampler)
            sampler.kill_after_s *= 2
        if target >= 0 or self._has_hung or any(later.has_read for later in self._later(sampler)):
            return []
        self._has_hung = True
        return [DriverFault(Fault("driver_hangs"))]

    def _compare_first_gpu(self, sampler: _Sampler, target: int, lasted_s: float, now: float) -> None:
        """The first GPU alone does not show whether it is slow or hung, so a second sampler tries the others."""
        if sampler.has_read or sampler.gpu_fault or sampler is not self._samplers[0]:
            return
        if target >= 0 and lasted_s >= HANG_S and not self._slowest_open_s():
            self._start_later(sampler, target, now)
        elif sampler.start_times.slowest_open_s and sampler.failed_on is not None and sampler.failed_on >= 0:
            self._drop_later(sampler)
            sampler.failed_on = None

    def _limit_s(self, sampler: _Sampler, target: int) -> float:
        """How long this call may take. A step of a start is compared with the same steps that have returned."""
        if sampler.has_read:
            return HANG_S
        earlier = self._samplers[: self._samplers.index(sampler)]
        if target >= 0:
            usual_s = self._slowest_open_s()
        elif target == WHOLE_DRIVER and any(each.gpu_fault or each.has_read for each in earlier):
            usual_s = max(each.start_times.init_s or 0 for each in earlier)
        else:
            return START_S
        return max(_LATER_HANG_S if earlier else HANG_S, 2 * usual_s) if usual_s else START_S

    def _slowest_open_s(self) -> float:
        return max(sampler.start_times.slowest_open_s or 0 for sampler in self._samplers)

    def _later(self, sampler: _Sampler) -> list[_Sampler]:
        return self._samplers[self._samplers.index(sampler) + 1 :]

    def _start_later(self, sampler: _Sampler, failed_on: int, now: float) -> None:
        if failed_on != sampler.failed_on:
            self._drop_later(sampler)
            self._samplers.append(_Sampler(sampler.skipped | {failed_on} if failed_on >= 0 else sampler.skipped))
        sampler.failed_on, sampler.failed_at = failed_on, now

    def _drop_later(self, sampler: _Sampler) -> None:
        for later in self._later(sampler):
            self._stop(later)
            self._samplers.remove(later)

    def _stop(self, sampler: _Sampler) -> None:
        if sampler.child:
            sampler.child.request_exit()
            self._exiting[sampler.child] = self._clock()
        sampler.child, sampler.has_read, sampler.state = None, False, {}

    def _maintain_children(self, now: float) -> None:
        for child, since in list(self._exiting.items()):
            if child.has_ended():
                del self._exiting[child]
            elif now - since > KILL_AFTER_S:
                child.kill()
        # The last sampler comes first, because it is the one that can give readings.
        for sampler in reversed(self._samplers):
            if sampler.child or now < sampler.start_at:
                continue
            # If even a kill does not end the children, they are stuck in the driver, and no further one is started.
            if len(self._exiting) + sum(each.child is not None for each in self._samplers) >= MAX_CHILDREN:
                return
            try:
                sampler.child = self._start_child(sampler.skipped, self._main_indices)
            except OSError as error:
                message = f"Cannot start the process that reads the driver: {error.strerror}. Check `ulimit -a`."
                raise GpuroomError(message) from None
            sampler.started_at = now
