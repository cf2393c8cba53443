"""Read the memory, processes and vitals of one device, and notice when the device fails or changes."""

from gpuroom_agent.drivers.nvidia.nvml import NvmlDevice
from gpuroom_agent.sampler.listing_schedule import JUMP_BYTES, ListingSchedule
from gpuroom_agent.sampler.messages import NvmlProcessList
from gpuroom_core.tracking.events import VitalsSample
from gpuroom_core.wire.report import UNKNOWN_UUID, Device

_VITALS_EVERY_S = 5.0


class DevicePoller:
    def __init__(self, device: Device, gpu: NvmlDevice | None, error: Exception | None = None) -> None:
        self.device, self.gpu, self.error = device, gpu, error
        self.key = DevicePoller.key_of(gpu) if gpu else None
        self.address = gpu.address if gpu else None
        self.used_bytes: int | None = None
        self.schedule = ListingSchedule()
        self._vitals_read_at = -_VITALS_EVERY_S
        self._busy: dict[int, bool] = {}

    @staticmethod
    def absent(index: int, error: Exception | None = None) -> "DevicePoller":
        return DevicePoller(Device(f"{UNKNOWN_UUID}{index}", index), None, error)

    @staticmethod
    def key_of(gpu: NvmlDevice) -> tuple[object, ...]:
        return gpu.device.uuid, gpu.device.index, gpu.device.partitioned, gpu.address

    def read_memory(self) -> bool:
        """Returns whether the device itself changed: it failed, it was replaced, or its size changed."""
        if self.gpu is None:
            return False
        try:
            memory = self.gpu.memory()
        except Exception as error:
            # Calling again with the handle of a lost GPU has crashed other monitors.
            self.gpu, self.error, self.used_bytes = None, error, None
            return True
        if memory is None:
            self.used_bytes = None
            return False
        total_bytes, reserved_bytes, used_bytes = memory
        if (
            self.used_bytes is not None
            and abs(used_bytes - self.used_bytes) > JUMP_BYTES
            and not self.gpu.is_unchanged()
        ):
            self.gpu, self.used_bytes = None, None
            return True
        if used_bytes != self.used_bytes:
            self.used_bytes = used_bytes
            self.schedule.memory_changed(used_bytes)
        device = self.device
        if total_bytes == device.total_bytes and reserved_bytes == device.reserved_bytes:
            return False
        device.total_bytes, device.reserved_bytes = total_bytes, reserved_bytes
        return True

    def is_due(self, now: float) -> bool:
        return self.used_bytes is not None and self.schedule.is_due(now)

    def list_processes(self, now: float, position: int) -> tuple[list[NvmlProcessList | VitalsSample], bool]:
        """List the processes, and read the vitals if they are due. Also returns whether to send the events at once."""
        gpu, before_bytes = self.gpu, self.used_bytes
        if gpu is None or before_bytes is None:
            return [], False
        events: list[NvmlProcessList | VitalsSample] = []
        processes = gpu.processes()
        pids = None if processes is None else {entry.pid for entry in processes}
        try:
            after = gpu.memory()
        except Exception:
            return [], False  # The next tick reports the fault. Discard the list, which is not reliable.
        if now - self._vitals_read_at >= _VITALS_EVERY_S or pids != self.schedule.pids:
            vitals = gpu.vitals()
            self._vitals_read_at, self._busy = now, _busy_by_pid(gpu, pids or set(), vitals.utilization_ratio)
            events.append(VitalsSample(now, position, vitals))
        for entry in processes or ():
            entry.busy = self._busy.get(entry.pid)
        # Memory can change while the lists are read. Use the lower figure, to avoid false unlisted memory.
        events.append(
            NvmlProcessList(now, position, min(before_bytes, after.used_bytes if after else before_bytes), processes)
        )
        urgent = self.schedule.jumped or pids != self.schedule.pids
        self.schedule.listed(now, before_bytes, pids)
        return events, urgent


def _busy_by_pid(gpu: NvmlDevice, pids: set[int], utilization_ratio: float | None) -> dict[int, bool]:
    """Whether each process is busy. Processes whose activity is unknown are omitted."""
    busy_pids = gpu.busy_pids() if pids else None
    if busy_pids or utilization_ratio == 0:
        return {pid: pid in (busy_pids or ()) for pid in pids}
    if utilization_ratio is not None and len(pids) == 1:
        return dict.fromkeys(pids, True)
    return {}
