"""The sampler's view of one device: what it last read, and when its processes are worth listing again."""

from gpuroom_agent.drivers.nvidia.nvml import NvmlDevice
from gpuroom_agent.sampler.messages import ProcessList, VitalsSample
from gpuroom_core.units import MIB
from gpuroom_core.wire.report import PEAK_WINDOW_S, UNKNOWN_UUID, Device

_LIST_WHILE_MOVING_S = 1.0
_LIST_AT_REST_S = 5.0
_VITALS_EVERY_S = 5.0
_JUMP_BYTES = 64 * MIB


class DevicePoller:
    def __init__(self, device: Device, gpu: NvmlDevice | None, error: Exception | None = None) -> None:
        self.device, self.gpu, self.error = device, gpu, error
        self.key = DevicePoller.key_of(gpu) if gpu else None
        self.address = gpu.address if gpu else None
        self.used_bytes: int | None = None
        self.jumped = False
        self.listed_at = self._checked_at = self._high_at = -_LIST_AT_REST_S
        self._moved = False
        self._high_bytes = 0  # the highest use that a recent list has explained
        self._pids: set[int] | None = None
        self._busy: dict[int, bool] = {}

    @staticmethod
    def absent(index: int, error: Exception | None = None) -> "DevicePoller":
        return DevicePoller(Device(f"{UNKNOWN_UUID}{index}", index), None, error)

    @staticmethod
    def key_of(gpu: NvmlDevice) -> tuple[object, ...]:
        return gpu.device.uuid, gpu.device.index, gpu.device.partitioned, gpu.address

    def read_memory(self) -> bool:
        """Returns whether the device itself changed: it failed, it is another, or its size is new."""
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
            and abs(used_bytes - self.used_bytes) > _JUMP_BYTES
            and not self.gpu.is_unchanged()
        ):
            self.gpu, self.used_bytes = None, None
            return True
        if used_bytes != self.used_bytes:
            self.used_bytes, self._moved = used_bytes, True
            self.jumped = used_bytes > self._high_bytes + _JUMP_BYTES
        device = self.device
        if total_bytes == device.total_bytes and reserved_bytes == device.reserved_bytes:
            return False
        device.total_bytes, device.reserved_bytes = total_bytes, reserved_bytes
        return True

    def is_due(self, now: float) -> bool:
        wait_s = _LIST_WHILE_MOVING_S if self._moved else _LIST_AT_REST_S
        return self.used_bytes is not None and (self.jumped or now - self.listed_at >= wait_s)

    def examine(self, now: float, position: int) -> tuple[list[ProcessList | VitalsSample], bool]:
        """List the processes, and now and then take the vitals. Also returns whether the tracker must know at once."""
        gpu, before_bytes = self.gpu, self.used_bytes
        if gpu is None or before_bytes is None:
            return [], False
        events: list[ProcessList | VitalsSample] = []
        processes, report_due = gpu.processes(), self.jumped
        pids = None if processes is None else {entry.pid for entry in processes}
        try:
            after = gpu.memory()
        except Exception:
            return [], False  # The next tick reports the fault. A list that failed with it means nothing.
        if now - self._checked_at >= _VITALS_EVERY_S or pids != self._pids:
            vitals = gpu.vitals()
            self._checked_at, self._busy = now, _who_works(gpu, pids or set(), vitals.utilization_ratio)
            events.append(VitalsSample(now, position, vitals))
        for entry in processes or ():
            entry.busy = self._busy.get(entry.pid)
        # Memory can change while the lists are read. The lower figure invents no unlisted memory.
        events.append(
            ProcessList(now, position, min(before_bytes, after.used_bytes if after else before_bytes), processes)
        )
        emptied = before_bytes < _JUMP_BYTES
        if before_bytes >= self._high_bytes or emptied or pids != self._pids or now - self._high_at > PEAK_WINDOW_S / 2:
            self._high_bytes, self._high_at = before_bytes, now
        report_due |= pids != self._pids
        self.listed_at, self._pids, self.jumped, self._moved = now, pids, False, False
        return events, report_due


def _who_works(gpu: NvmlDevice, pids: set[int], utilization_ratio: float | None) -> dict[int, bool]:
    """Leaves out the processes of which it cannot tell."""
    busy_pids = gpu.busy_pids() if pids else None
    if busy_pids or utilization_ratio == 0:
        return {pid: pid in (busy_pids or ()) for pid in pids}
    if utilization_ratio is not None and len(pids) == 1:
        return dict.fromkeys(pids, True)
    return {}
