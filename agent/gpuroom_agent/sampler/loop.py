"""The child process that reads NVML: memory at 10 Hz, and the expensive process lists only when they are needed.

Run it as `python -m gpuroom_agent.sampler.loop STATUS_FD [--skip=INDEX...] [--main=INDEX...]`. It writes batches of
events to standard output. If main GPUs are named, the processes of the others are listed less often.
"""

import contextlib
import sys
import threading
import time
from collections.abc import Callable

import msgspec

from gpuroom_agent.clock import uptime_s
from gpuroom_agent.drivers.nvidia import errors
from gpuroom_agent.drivers.nvidia.nvml import Driver
from gpuroom_agent.sampler.device_poller import DevicePoller
from gpuroom_agent.sampler.discovery import Discovery
from gpuroom_agent.sampler.messages import BATCH_LENGTH, NodeMemory, SamplerEvent
from gpuroom_agent.sampler.status import OUTSIDE, WHOLE_DRIVER, SamplerStatus
from gpuroom_agent.sampler.time_budget import TimeBudget
from gpuroom_agent.sampler.xid_listener import XidListener
from gpuroom_core.tracking.events import DeviceList, DriverFault, SamplerHealth
from gpuroom_core.wire.faults import Fault, MissingReading

# Routine work is done together, once a second, because much of its cost is in waking up.
_ROUTINE_EVERY_S = 0.95
_ROUTINE_SLACK_S = 0.1  # A list that is due this soon does not wait for the next routine.
_DISCOVER_EVERY_S, _RETRY_FAILED_GPU_S = 9.9, 2.9
_OLD_LIST_S = 15
_REPORT_OLD_LISTS_S = 60.0
_sending = threading.Lock()


class Sampler:
    def __init__(
        self,
        driver: Driver,
        status: SamplerStatus,
        discovery: Discovery,
        xids: XidListener,
        send: Callable[[list[SamplerEvent]], None],
    ) -> None:
        self._driver, self._status, self._discovery, self._xids, self._send = driver, status, discovery, xids, send
        self._budget = TimeBudget(uptime_s())
        self._pollers: list[DevicePoller] = []
        self._device_list: DeviceList | None = None
        self._health: SamplerHealth | None = None
        self._batch: list[SamplerEvent] = []
        self._must_send = False  # the batch must not wait for the next routine
        self._must_discover = self._may_be_urgent = False
        self._discover_at = self._ticked_at = self._tick_due_at = self._sent_at = self._paid_until = 0.0
        self._lists_old_until = 0.0

    def run(self) -> None:
        self._discover()
        self._tick()
        for position, poller in enumerate(self._pollers):
            self._list_processes(position, poller)
        # The first pass is not paid for, so that a job that starts right after it is listed at once.
        self._budget, self._must_send, routine_at = TimeBudget(uptime_s()), True, uptime_s()
        while not self._status.is_exit_requested():
            if self._must_send:
                self._send_batch()
            self._status.enter(OUTSIDE)
            time.sleep(max(0.0, self._tick_due_at - uptime_s()))
            self._tick()
            now = self._ticked_at
            is_routine = now - routine_at >= _ROUTINE_EVERY_S
            if is_routine:
                routine_at, self._must_send = now, True
                self._budget.adjust()
                self._must_discover |= now >= self._discover_at and self._is_allowed(urgent=True)
            if self._must_discover:
                self._discover()  # A handle that fails may only mean that a MIG instance was removed.
            if is_routine or self._may_be_urgent:
                self._list_where_due(now, is_routine=is_routine)

    def _tick(self) -> None:
        now, enter, used_bytes = uptime_s(), self._status.enter, []
        for poller in self._pollers:
            enter(poller.device.index)
            if poller.read_memory():
                self._must_discover = True
            if (schedule := poller.schedule).fell:
                schedule.check_for_exit()
            if schedule.urgent:
                self._may_be_urgent = True
            used_bytes.append(poller.used_bytes)
        self._batch.append(NodeMemory(now, used_bytes))
        done_at = self._paid_until = uptime_s()
        self._budget.note_memory_reads(done_at - now)
        self._ticked_at, self._tick_due_at = now, self._tick_due_at + self._budget.sample_every_s
        if self._tick_due_at < done_at:
            self._tick_due_at = now + self._budget.sample_every_s

    def _discover(self) -> None:
        self._drop_readings_of_replaced_devices()
        device_list = self._discovery.refresh()
        self._pollers, self._must_discover = self._discovery.pollers, False
        self._discover_at = self._pay() + (_RETRY_FAILED_GPU_S if any(device_list.faults) else _DISCOVER_EVERY_S)
        if device_list != self._device_list:
            self._device_list, self._must_send = device_list, True
            self._batch.append(msgspec.structs.replace(device_list, at=uptime_s()))
            self._tick()

    def _list_where_due(self, now: float, *, is_routine: bool) -> None:
        self._may_be_urgent = False
        due = [
            (not (poller.schedule.urgent or self._is_list_old(poller, now)), poller.schedule.listed_at, position)
            for position, poller in enumerate(self._pollers)
            if poller.used_bytes is not None
            and (poller.schedule.urgent or (is_routine and poller.schedule.is_due(now + _ROUTINE_SLACK_S)))
        ]
        for can_wait, _, position in sorted(due):
            if not self._is_allowed(urgent=not can_wait):
                break
            self._list_processes(position, self._pollers[position])
            if uptime_s() - self._sent_at > 2 * _ROUTINE_EVERY_S:
                self._send_batch()

    def _is_list_old(self, poller: DevicePoller, now: float) -> bool:
        if is_old := poller.schedule.listed_at > 0 and now - poller.schedule.listed_at > _OLD_LIST_S:
            self._lists_old_until = now + _REPORT_OLD_LISTS_S
        return is_old

    def _list_processes(self, position: int, poller: DevicePoller) -> None:
        def after_list_call() -> None:
            # Memory is read on time even between slow calls, so that no short spike is missed.
            if self._pay(on_list=True) >= self._tick_due_at:
                self._tick()
            self._status.enter(poller.device.index)

        if self._paid_until >= self._tick_due_at:
            self._tick()
        self._status.enter(poller.device.index)
        # The list goes before the memory read during it. Otherwise a rise in that time would count as a spike.
        place = len(self._batch)
        self._batch[place:place], is_news = poller.list_processes(self._ticked_at, position, after_list_call)
        self._must_send |= is_news
        self._pay()

    def _is_allowed(self, *, urgent: bool) -> bool:
        return self._budget.allows(self._paid_until, urgent=urgent)

    def _pay(self, *, on_list: bool = False) -> float:
        """Charge the time since the last payment or memory read to the budget. Returns the present time."""
        now = uptime_s()
        self._budget.spend(now - self._paid_until, on_list=on_list)
        self._paid_until = now
        return now

    def _drop_readings_of_replaced_devices(self) -> None:
        """Nobody knows when the replacement happened, so all unsent readings are dropped."""
        for poller in self._pollers:
            if not poller.has_jumped:
                continue
            self._status.enter(poller.device.index)
            if poller.was_replaced():
                self._batch = [event for event in self._batch if isinstance(event, DeviceList)]
                self._must_discover = True

    def _send_batch(self) -> None:
        self._drop_readings_of_replaced_devices()
        self._status.enter(WHOLE_DRIVER)
        self._xids.read_now()
        now, missing = self._pay(), sorted(self._driver.missing_readings.items())
        if now < self._lists_old_until:
            missing.append(("current process lists", Fault("slow_lists", (str(_OLD_LIST_S),))))
        health = SamplerHealth(self._budget.longest_gap_s(), [MissingReading(*each) for each in missing])
        if health != self._health:
            self._health = health
            self._batch.append(health)
        self._status.enter(OUTSIDE)
        self._send(self._batch)
        self._batch, self._must_send = [], False
        self._sent_at = self._paid_until = uptime_s()


def _send(batch: list[SamplerEvent]) -> None:
    body = msgspec.msgpack.encode(batch)
    with _sending:
        sys.stdout.buffer.write(BATCH_LENGTH.pack(len(body)) + body)
        sys.stdout.buffer.flush()


def _indices(flag: str) -> set[int]:
    return {int(each.removeprefix(flag)) for each in sys.argv if each.startswith(flag)}


def _sample(status: SamplerStatus) -> None:
    status.enter(WHOLE_DRIVER)
    began_at = time.monotonic()
    with contextlib.closing(Driver(status.begin_call)) as driver:
        status.note_init(time.monotonic() - began_at)
        discovery = Discovery(driver, status, _indices("--skip="), _indices("--main="))
        with contextlib.closing(XidListener(driver, discovery.index_by_address, _send)) as xids:
            try:
                Sampler(driver, status, discovery, xids, _send).run()
            finally:
                status.enter(WHOLE_DRIVER)


def main() -> int:
    try:
        _sample(SamplerStatus(int(sys.argv[1])))
    except BrokenPipeError:
        pass
    except Exception as error:
        fault = Fault("driver_unreachable") if errors.error_code(error) == errors.UNKNOWN else errors.fault_of(error)
        with contextlib.suppress(BrokenPipeError):
            _send([DriverFault(fault)])
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
