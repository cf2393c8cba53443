"""This machine's NVIDIA driver as a source."""

import time
from collections.abc import Callable, Collection

from msgspec import structs

from gpuroom_agent.clock import uptime_s
from gpuroom_agent.drivers.nvidia.limits import HANG_S
from gpuroom_agent.processes.attribution import Attribution
from gpuroom_agent.processes.mps import correct_for_mps
from gpuroom_agent.sampler.messages import NodeMemory, NvmlProcessList, NvmlXid, SamplerEvent
from gpuroom_agent.sampler.start_check import StartCheck
from gpuroom_agent.sampler.supervisor import Supervisor
from gpuroom_core.tracking.events import (
    DeviceList,
    DeviceUnreadable,
    DriverFault,
    DriverReleased,
    DriverStarting,
    Event,
    MemorySample,
    NewProcessFault,
    ProcessList,
    SamplerHealth,
    XidEvent,
)
from gpuroom_core.wire.faults import Fault
from gpuroom_core.wire.report import Device
from gpuroom_core.xids import breaks_gpu

# After this long, a reading is no longer current. It leaves a second sampler the time to take over from a hung one.
_READING_TIMEOUT_S = HANG_S + 2
# While two samplers run, both get an Xid, within about this time.
_SAME_XID_S = 4.0
_MAX_WAITING_XIDS = 256


class NvmlSource:
    def __init__(
        self,
        node: str,
        boot_epoch_s: float,
        *,
        is_released: Callable[[], bool] = lambda: False,
        main_indices: Collection[int] = (),
    ) -> None:
        """While `is_released`, the driver is not used.

        With `main_indices`, it watches a job that already runs on these GPUs. The processes of the other GPUs are
        then listed less often, and it does not check that a new process can use the driver.
        """
        self._node, self._boot_epoch_s, self._is_released = node, boot_epoch_s, is_released
        self._supervisor, self._attribution = Supervisor(main_indices), Attribution()
        self._start_check = None if main_indices else StartCheck(self.now())
        self._devices: list[Device] = []
        self._labels: list[str] = []
        self._driver_failed = self._released = False
        self._slow_start: Fault | None = None
        self._new_process_fault: Fault | None = None
        self._timeout_s = _READING_TIMEOUT_S
        self._latest: NodeMemory | None = None
        self._sampled_at: dict[str, float] = {}  # by label, because a GPU that hangs cannot give its UUID
        self._waiting_xids: list[NvmlXid] = []  # until there is a DeviceList
        self._xid_at: dict[tuple[int, int | None, int], float] = {}

    def now(self) -> float:
        return self._boot_epoch_s + uptime_s()

    def poll(self, timeout_s: float) -> list[Event]:
        if self._is_released():
            return self._release(timeout_s)
        self._released, events = False, list[Event]()
        for message in self._supervisor.poll(timeout_s):
            events += self._events_of(message)
        return events + self._state_events()

    def close(self) -> None:
        self._supervisor.close()
        if self._start_check:
            self._start_check.close()

    def _release(self, timeout_s: float) -> list[Event]:
        if self._released:
            time.sleep(timeout_s)
            return []
        self.close()
        self._released, self._driver_failed, self._slow_start, self._new_process_fault = True, False, None, None
        return [DriverReleased(), NewProcessFault(None)]

    def _events_of(self, message: SamplerEvent) -> list[Event]:
        """Add what the sampler process does not know: the time of day, the node's name and the owners of processes."""
        if isinstance(message, NodeMemory):
            return self._memory_events(message)
        if isinstance(message, SamplerHealth):
            self._timeout_s = max(_READING_TIMEOUT_S, 4 * (message.sample_every_s or 0))
            return [message]
        if isinstance(message, DriverFault):
            self._driver_failed, self._slow_start = True, None
            return [message]
        at = message.at + self._boot_epoch_s
        if isinstance(message, NvmlProcessList):
            listed, processes = message.processes, None
            if listed is not None:
                processes = [self._attribution.identify(entry, at) for entry in listed]
                correct_for_mps(processes, listed, message.used_bytes)
            return [ProcessList(at, message.position, message.used_bytes, processes)]
        if isinstance(message, NvmlXid):
            self._waiting_xids = [*self._waiting_xids[-_MAX_WAITING_XIDS:], message]
            return self._xid_events()
        if isinstance(message, DeviceList):
            # History is stored by UUID, so the placeholder for an unknown one must be unique in the cluster.
            self._devices = [
                device if device.known_uuid else structs.replace(device, uuid=f"{device.uuid}@{self._node[:200]}")
                for device in message.devices
            ]
            self._labels = [device.label for device in self._devices]
            return [structs.replace(message, at=at, devices=self._devices), *self._xid_events()]
        return [structs.replace(message, at=at)]

    def _memory_events(self, message: NodeMemory) -> list[Event]:
        # When one sampler takes over from another, their readings overlap.
        if self._latest and message.at < self._latest.at:
            return []
        at, self._latest, self._driver_failed = message.at + self._boot_epoch_s, message, False
        for label, used_bytes in zip(self._labels, message.used_bytes, strict=True):
            if used_bytes is not None:
                self._sampled_at[label] = at
        return [MemorySample(at, position, used_bytes) for position, used_bytes in enumerate(message.used_bytes)]

    def _xid_events(self) -> list[Event]:
        """An Xid that names a MIG instance and only ends a program is not charged to the other instances."""
        events: list[Event] = []
        while self._devices and self._waiting_xids:
            xid = self._waiting_xids.pop(0)
            self._xid_at = {key: at for key, at in self._xid_at.items() if abs(xid.at - at) < _SAME_XID_S}
            if (key := (xid.index, xid.gpu_instance_id, xid.code)) in self._xid_at:
                continue
            self._xid_at[key] = xid.at
            concerns_all = xid.gpu_instance_id is None or breaks_gpu(xid.code)
            events += [
                XidEvent(xid.at + self._boot_epoch_s, position, xid.code)
                for position, device in enumerate(self._devices)
                if device.index == xid.index and (concerns_all or device.gpu_instance_id in (None, xid.gpu_instance_id))
            ]
        return events

    def _state_events(self) -> list[Event]:
        """Report what does not come from the sampler: a slow start, GPUs that do not answer, and a changed driver."""
        if self._driver_failed:
            return []
        now, gpu_faults, events = self.now(), self._supervisor.gpu_faults(), list[Event]()
        if (slow_start := self._supervisor.slow_start()) != self._slow_start:
            self._slow_start = slow_start
            events.append(DriverStarting(slow_start))
        if self._start_check and self._latest and not slow_start:
            self._start_check.poll(now, self._supervisor.pid_in_use())
            if self._start_check.fault != self._new_process_fault:
                self._new_process_fault = self._start_check.fault
                events.append(NewProcessFault(self._new_process_fault))
        for position, device in enumerate(self._devices):
            fault = gpu_faults.get(device.index)
            if now - self._sampled_at.get(self._labels[position], 0.0) > (HANG_S if fault else self._timeout_s):
                events.append(DeviceUnreadable(position, fault))
        return events
