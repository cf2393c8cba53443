"""Read the memory, processes and vitals of one device, and notice when the device fails or changes."""

from collections.abc import Callable

from gpuroom_agent.drivers.nvidia.frequent_calls import Memory
from gpuroom_agent.drivers.nvidia.nvml import NvmlDevice
from gpuroom_agent.sampler.jump_level import JUMP_BYTES
from gpuroom_agent.sampler.listing_schedule import ListingSchedule
from gpuroom_agent.sampler.messages import NvmlProcessList
from gpuroom_agent.sampler.process_lister import ProcessLister
from gpuroom_core.tracking.events import VitalsSample
from gpuroom_core.wire.report import UNKNOWN_UUID, Device

_VITALS_EVERY_S = 4.9


class DevicePoller:
    def __init__(self, device: Device, gpu: NvmlDevice | None, error: Exception | None = None) -> None:
        self.device, self.gpu, self.error = device, gpu, error
        self.key = DevicePoller.key_of(gpu) if gpu else None
        self.used_bytes: int | None = None
        self.schedule = ListingSchedule()
        self._lister = ProcessLister(gpu) if gpu else None
        self._memory: Memory | None = None
        self.has_jumped = False  # since the device's identity was checked
        self._vitals_read_at = -_VITALS_EVERY_S

    @staticmethod
    def absent(index: int, error: Exception | None = None) -> "DevicePoller":
        return DevicePoller(Device(f"{UNKNOWN_UUID}{index}", index), None, error)

    @staticmethod
    def key_of(gpu: NvmlDevice) -> tuple[object, ...]:
        return gpu.device.uuid, gpu.device.index, gpu.device.partitioned, gpu.address

    def read_memory(self) -> bool:
        """Returns whether the device itself changed: it failed, or its size changed."""
        if self.gpu is None:
            return False
        try:
            memory = self.gpu.memory()
        except Exception as error:
            # Calling again with the handle of a lost GPU has crashed other monitors.
            self.gpu, self.error, self.used_bytes = None, error, None
            return True
        if memory is self._memory:
            return False
        self._memory = memory
        if memory is None:
            self.used_bytes = None
            return False
        total_bytes, reserved_bytes, used_bytes = memory
        if used_bytes != self.used_bytes:
            if self.used_bytes is not None and abs(used_bytes - self.used_bytes) > JUMP_BYTES:
                self.has_jumped = True
            self.used_bytes = used_bytes
            self.schedule.memory_changed(used_bytes)
        device = self.device
        if total_bytes == device.total_bytes and reserved_bytes == device.reserved_bytes:
            return False
        device.total_bytes, device.reserved_bytes = total_bytes, reserved_bytes
        return True

    def was_replaced(self) -> bool:
        """Whether a jump in memory came from a handle that now means another device."""
        self.has_jumped = False
        if self.gpu is None or self.gpu.is_unchanged():
            return False
        self.gpu, self.used_bytes = None, None
        return True

    def list_processes(
        self, now: float, position: int, after_list_call: Callable[[], None]
    ) -> tuple[list[NvmlProcessList | VitalsSample], bool]:
        """List the processes, and read the vitals if they are due. Also returns whether to send the events at once.

        `after_list_call` can read the memory again.
        """
        gpu, before_bytes = self.gpu, self.used_bytes
        if gpu is None or self._lister is None or before_bytes is None:
            return [], False

        def still_works() -> bool:
            after_list_call()
            return self.gpu is not None

        processes = self._lister.read(now, before_bytes, still_works)
        try:
            after = self.gpu.memory() if self.gpu else None
        except Exception:
            after = None
        if after is None:
            return [], False  # The next tick reports the fault. Discard the list, which is not reliable.
        _, _, after_bytes = after
        events: list[NvmlProcessList | VitalsSample] = []
        pids = None if processes is None else {entry.pid for entry in processes}
        if now - self._vitals_read_at >= _VITALS_EVERY_S or pids != self.schedule.pids:
            vitals, self._vitals_read_at = gpu.vitals(), now
            self._lister.read_activity(processes or [], vitals.utilization_ratio)
            events.append(VitalsSample(now, position, vitals))
        # Memory can change while the lists are read. Use the lower figure, to avoid false unlisted memory.
        events.append(NvmlProcessList(now, position, min(before_bytes, after_bytes), processes))
        if pids and pids == self.schedule.pids:
            self.has_jumped = False  # The same processes show that it is the same device.
        is_news = self.schedule.is_news or pids != self.schedule.pids
        self.schedule.listed(now, before_bytes, pids)
        if after_bytes != before_bytes:
            self.schedule.memory_changed(after_bytes)
        return events, is_news
