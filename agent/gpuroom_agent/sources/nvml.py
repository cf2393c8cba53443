"""This machine's NVIDIA driver as a source."""

import time
from collections.abc import Callable, Collection

from msgspec import structs

from gpuroom_agent.clock import uptime_s
from gpuroom_agent.processes.attribution import Attribution
from gpuroom_agent.sampler.messages import NodeMemory, NvmlProcessList, SamplerEvent
from gpuroom_agent.sampler.supervisor import DRIVER_HANG_S, Supervisor
from gpuroom_core.tracking.events import (
    DeviceList,
    DeviceUnreadable,
    DriverFault,
    DriverReleased,
    Event,
    MemorySample,
    ProcessList,
    SamplerHealth,
)
from gpuroom_core.wire.faults import Fault
from gpuroom_core.wire.report import Device

# A busy driver can stall for some seconds. After this long, a reading is no longer current.
_READING_TIMEOUT_S = 6.0


class NvmlSource:
    def __init__(
        self,
        node: str,
        boot_epoch_s: float,
        *,
        wait_for_slow_start: bool = False,
        is_released: Callable[[], bool] = lambda: False,
        main_indices: Collection[int] = (),
    ) -> None:
        """While `is_released`, the driver is not used.

        With `wait_for_slow_start`, the driver may take 30 s to start, so a driver that hangs is reported later. If
        there are `main_indices`, the processes of the other GPUs are listed less often.
        """
        self._node, self._boot_epoch_s, self._is_released = node, boot_epoch_s, is_released
        self._supervisor, self._attribution = Supervisor(main_indices), Attribution()
        self._devices: list[Device] = []
        self._labels: list[str] = []
        self._starting_slowly, self._driver_failed, self._released = wait_for_slow_start, False, False
        self._last_event_at = self.now()
        self._sampled_at: dict[str, float] = {}  # by label, because a GPU that hangs cannot give its UUID

    def now(self) -> float:
        return self._boot_epoch_s + uptime_s()

    def poll(self, timeout_s: float) -> list[Event]:
        if self._is_released():
            return self._release(timeout_s)
        if self._released:
            self._released, self._last_event_at = False, self.now()
        events = [event for message in self._supervisor.poll(timeout_s) for event in self._events_of(message)]
        return events + self._timeout_events(got_events=bool(events))

    def close(self) -> None:
        self._supervisor.close()

    def _release(self, timeout_s: float) -> list[Event]:
        if self._released:
            time.sleep(timeout_s)
            return []
        self._supervisor.close()
        self._released, self._driver_failed = True, False
        return [DriverReleased()]

    def _events_of(self, message: SamplerEvent) -> list[Event]:
        """Add what the sampler process does not know: the time of day, the node's name and the owners of processes."""
        if isinstance(message, SamplerHealth | DriverFault):
            self._starting_slowly, self._driver_failed = False, isinstance(message, DriverFault)
            return [message]
        at = message.at = message.at + self._boot_epoch_s
        if isinstance(message, NodeMemory):
            self._driver_failed = False
            for label, used_bytes in zip(self._labels, message.used_bytes, strict=True):
                if used_bytes is not None:
                    self._sampled_at[label] = at
            return [MemorySample(at, position, used_bytes) for position, used_bytes in enumerate(message.used_bytes)]
        if isinstance(message, NvmlProcessList):
            listed = message.processes
            processes = None if listed is None else [self._attribution.identify(entry, at) for entry in listed]
            return [ProcessList(at, message.position, message.used_bytes, processes)]
        if isinstance(message, DeviceList):
            # History is stored by UUID, so the placeholder for an unknown one must be unique in the cluster.
            message.devices = self._devices = [
                device if device.known_uuid else structs.replace(device, uuid=f"{device.uuid}@{self._node[:200]}")
                for device in message.devices
            ]
            self._labels = [device.label for device in self._devices]
        return [message]

    def _timeout_events(self, *, got_events: bool) -> list[Event]:
        """Report the driver, or single GPUs, that have not answered for too long."""
        now, quarantined = self.now(), self._supervisor.quarantined()
        if got_events:
            self._last_event_at = now
        if self._driver_failed:
            return []
        # Replacing a sampler that hangs on one GPU takes some seconds, which do not count against the whole driver.
        driver_timeout_s = DRIVER_HANG_S if self._starting_slowly else _READING_TIMEOUT_S + (2 if quarantined else 0)
        if now - self._last_event_at > driver_timeout_s:
            self._starting_slowly, self._driver_failed = False, True
            return [DriverFault(Fault("driver_hangs"))]
        return [
            DeviceUnreadable(position, quarantined.get(device.index))
            for position, device in enumerate(self._devices)
            if (got_events or device.index in quarantined)
            and now - self._sampled_at.get(device.label, 0.0) > _READING_TIMEOUT_S
        ]
