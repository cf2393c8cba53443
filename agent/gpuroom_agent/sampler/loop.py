"""The child process that reads NVML: memory at 10 Hz, and the expensive process lists only when they are needed.

Run it as `python -m gpuroom_agent.sampler.loop STATUS_FD [--once] [--main=INDEX...]`. It writes batches of events to
standard output. If main GPUs are named, the processes of the others are listed less often.
"""

import contextlib
import sys
import time
from collections.abc import Callable, Collection

import msgspec

from gpuroom_agent.clock import uptime_s
from gpuroom_agent.drivers.nvidia import errors
from gpuroom_agent.drivers.nvidia.nvml import Driver, NvmlDevice
from gpuroom_agent.sampler.device_poller import DevicePoller
from gpuroom_agent.sampler.messages import BATCH_LENGTH, NodeMemory, SamplerEvent
from gpuroom_agent.sampler.status import OUTSIDE, WHOLE_DRIVER, SamplerStatus
from gpuroom_core.tracking.events import DeviceList, DriverFault, SamplerHealth, XidEvent
from gpuroom_core.wire.faults import Fault, MissingReading
from gpuroom_core.wire.report import MAX_GPUS

SAMPLE_EVERY_S = 0.1
_FLUSH_EVERY_S = 1.0
_DISCOVER_EVERY_S = 4.0
# After a tick has taken this long, routine process lists wait for the next tick, so that no short spike is missed.
_LISTING_BUDGET_S = 0.04
# Memory reads may take this share of the time; with a slower driver the rate falls.
_MAX_READ_TIME_RATIO = 0.25


class Sampler:
    def __init__(
        self,
        driver: Driver,
        status: SamplerStatus,
        send: Callable[[list[SamplerEvent]], None],
        main_indices: Collection[int],
    ) -> None:
        self._driver, self._status, self._send = driver, status, send
        self._main_indices = main_indices
        self._pollers: list[DevicePoller] = []
        self._device_list: DeviceList | None = None
        self._health: SamplerHealth | None = None
        self._batch: list[SamplerEvent] = []
        self._urgent = False  # the batch must be sent after this tick
        self._read_s = 0.0

    def run(self, *, once: bool) -> None:
        discovered_at = flushed_at = -_DISCOVER_EVERY_S
        due_at = uptime_s()
        while not self._status.is_exit_requested():
            now = uptime_s()
            if now - discovered_at >= _DISCOVER_EVERY_S:
                self._discover_gpus()
                discovered_at, now = now, uptime_s()
            self._tick(now)
            every_s = max(SAMPLE_EVERY_S, min(2.0, round(self._read_s / _MAX_READ_TIME_RATIO, 1)))
            if self._urgent or now - flushed_at >= _FLUSH_EVERY_S:
                self._flush(now, every_s)
                flushed_at = now
            if once:
                return
            self._status.enter(OUTSIDE)
            now = uptime_s()
            due_at = max(due_at + every_s, now)
            time.sleep(due_at - now)

    def _discover_gpus(self) -> None:
        """List the GPUs again, because they can appear, disappear, recover or be renumbered."""
        self._status.enter(WHOLE_DRIVER)
        known = {poller.key: poller for poller in self._pollers if poller.gpu}
        pollers: list[DevicePoller] = []
        for index in range(min(self._driver.count(), MAX_GPUS)):
            if self._status.skipped(index):
                pollers.append(DevicePoller.absent(index))
                continue
            self._status.enter(index)
            try:
                gpu = self._driver.open(index)
            except Exception as error:
                pollers.append(DevicePoller.absent(index, error))
                continue
            for part in (gpu, *gpu.instances()):
                pollers.append(known.get(DevicePoller.key_of(part)) or self._poller_for(part, pollers))
        self._pollers = pollers[:MAX_GPUS]
        self._send_device_list_if_changed()

    def _poller_for(self, gpu: NvmlDevice, earlier: list[DevicePoller]) -> DevicePoller:
        gpu.describe()
        if gpu.device.mig_index is None:
            self._driver.listen_for_xids(gpu)
            peers = (s.gpu for s in earlier if s.gpu and s.device.mig_index is None)
            if peer := next((peer for peer in peers if gpu.has_nvlink_to(peer)), None):
                if peer.device.nvlink_group is None:
                    peer.device.nvlink_group = peer.device.index
                gpu.device.nvlink_group = peer.device.nvlink_group
        poller = DevicePoller(gpu.device, gpu)
        poller.schedule.follows_changes = not self._main_indices or gpu.device.index in self._main_indices
        poller.read_memory()
        return poller

    def _send_device_list_if_changed(self) -> None:
        failures = [poller.error for poller in self._pollers]
        if failures and all(failures) and not any(e and errors.error_code(e) == errors.GPU_IS_LOST for e in failures):
            # All GPUs failed. Exit, because only a new process that loads the library again may succeed.
            raise next(error for error in failures if error)
        devices = [msgspec.structs.replace(poller.device) for poller in self._pollers]
        faults = [errors.fault_of(error) if error else None for error in failures]
        device_list = DeviceList(0.0, devices, faults, self._driver.version)
        if device_list != self._device_list:
            self._device_list, self._urgent = device_list, True
            self._batch.append(msgspec.structs.replace(device_list, at=uptime_s()))

    def _tick(self, now: float) -> None:
        enter, changed = self._status.enter, False
        for poller in self._pollers:
            enter(poller.device.index)
            changed |= poller.read_memory()
        self._read_s += (uptime_s() - now - self._read_s) / 10
        if changed:
            self._discover_gpus()  # A handle that fails may only mean that a MIG instance was removed.
        self._batch.append(NodeMemory(now, [poller.used_bytes for poller in self._pollers]))
        due = [(position, poller) for position, poller in enumerate(self._pollers) if poller.is_due(now)]
        due.sort(key=lambda entry: (not entry[1].schedule.jumped, entry[1].schedule.listed_at))
        for position, poller in due:
            if poller.schedule.jumped or self._health is None or uptime_s() - now < _LISTING_BUDGET_S:
                enter(poller.device.index)
                events, urgent = poller.list_processes(now, position)
                self._batch += events
                self._urgent |= urgent

    def _flush(self, now: float, every_s: float) -> None:
        self._status.enter(WHOLE_DRIVER)
        for _ in range(64):
            if (xid := self._driver.next_xid()) is None:
                break
            index = next((poller.device.index for poller in self._pollers if poller.address == xid[0]), None)
            positions = (position for position, poller in enumerate(self._pollers) if poller.device.index == index)
            self._batch += [XidEvent(now, position, xid[1]) for position in positions]
        health = SamplerHealth(
            every_s, [MissingReading(*each) for each in sorted(self._driver.missing_readings.items())]
        )
        if health != self._health:
            self._health = health
            self._batch.append(health)
        self._status.enter(OUTSIDE)
        self._send(self._batch)
        self._batch, self._urgent = [], False


def _send(batch: list[SamplerEvent]) -> None:
    body = msgspec.msgpack.encode(batch)
    sys.stdout.buffer.write(BATCH_LENGTH.pack(len(body)) + body)
    sys.stdout.buffer.flush()


def main() -> int:
    status, driver = SamplerStatus(int(sys.argv[1])), None
    try:
        status.enter(WHOLE_DRIVER)
        driver = Driver()
        main_indices = {int(each.removeprefix("--main=")) for each in sys.argv if each.startswith("--main=")}
        Sampler(driver, status, _send, main_indices).run(once="--once" in sys.argv)
    except BrokenPipeError:
        pass
    except Exception as error:
        fault = Fault("driver_unreachable") if errors.error_code(error) == errors.UNKNOWN else errors.fault_of(error)
        with contextlib.suppress(BrokenPipeError):
            _send([DriverFault(fault)])
        return 1
    finally:
        if driver:
            status.enter(WHOLE_DRIVER)
            driver.close()
    return 0


if __name__ == "__main__":
    sys.exit(main())
