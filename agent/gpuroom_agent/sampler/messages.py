"""What passes between the sampler child and its supervisor. Times are `uptime_s()`."""

import mmap
import struct

from msgspec import Struct

from gpuroom_core.wire.report import MAX_GPUS, Device, Vitals


class NvmlProcess(Struct, array_like=True):
    pid: int
    used_bytes: int | None
    compute: bool = False
    graphics: bool = False
    busy: bool | None = None


class DeviceList(Struct, tag=True):
    """The devices, in the order that `position` refers to in later events."""

    driver_version: str | None
    devices: list[Device]
    faults: list[str | None]


class MemorySample(Struct, tag=True, array_like=True):
    at: float
    used_bytes: list[int | None]


class ProcessList(Struct, tag=True, array_like=True):
    at: float
    position: int
    used_bytes: int
    processes: list[NvmlProcess] | None


class VitalsSample(Struct, tag=True, array_like=True):
    at: float
    position: int
    vitals: Vitals


class XidEvent(Struct, tag=True, array_like=True):
    at: float
    position: int
    code: int


class SamplerHealth(Struct, tag=True, array_like=True):
    """How sampling itself goes. The first one also says that every GPU has been read once."""

    sample_every_s: float
    gaps: list[str]


class DriverFault(Struct, tag=True, array_like=True):
    cause: str


class SampleBatch(Struct, array_like=True):
    device_list: DeviceList | None = None
    events: list[MemorySample | ProcessList | VitalsSample | XidEvent | SamplerHealth | DriverFault] = []


BATCH_LENGTH = struct.Struct("I")
OUTSIDE, WHOLE_DRIVER = -2, -1


class SamplerStatus:
    """Shared memory on which the child notes which GPU it is asking, so that a hang or a crash can be pinned on one."""

    SIZE_BYTES = 4 * (3 + MAX_GPUS)

    def __init__(self, descriptor: int) -> None:
        self._cells = memoryview(mmap.mmap(descriptor, self.SIZE_BYTES)).cast("i")

    def enter(self, index: int) -> None:
        cells = self._cells
        cells[0], cells[1] = index, (cells[1] + 1) & 0xFFFFFF

    def position(self) -> tuple[int, int]:
        """The GPU index (or OUTSIDE, or WHOLE_DRIVER), and a count that changes as long as calls return."""
        return self._cells[0], self._cells[1]

    def ask_to_leave(self) -> None:
        self._cells[2] = 1

    def must_leave(self) -> bool:
        return bool(self._cells[2])

    def set_skipped(self, index: int, skipped: bool) -> None:
        self._cells[3 + index] = skipped

    def skipped(self, index: int) -> bool:
        return bool(self._cells[3 + index])
