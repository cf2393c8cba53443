"""What the sampler process sends to its supervisor. Times are `uptime_s()`."""

import struct

from msgspec import Struct

from gpuroom_core.tracking.events import (
    DeviceList,
    DriverFault,
    EventBase,
    SamplerHealth,
    VitalsSample,
)


class NvmlProcess(Struct, array_like=True, gc=False):
    pid: int
    used_bytes: int | None
    compute: bool = False
    graphics: bool = False
    busy: bool | None = None
    mps_client: bool = False


class NodeMemory(EventBase):
    """A MemorySample for each device, in one message."""

    at: float
    used_bytes: list[int | None]


class NvmlProcessList(EventBase):
    """A ProcessList before the owners of its processes are looked up, which the sampler process does not do."""

    at: float
    position: int
    used_bytes: int
    processes: list[NvmlProcess] | None


class NvmlXid(EventBase):
    """An XidEvent that names its GPU by index, because it can come from a sampler whose DeviceList is not in use."""

    at: float
    index: int
    gpu_instance_id: int | None
    code: int


SamplerEvent = DeviceList | NodeMemory | NvmlProcessList | VitalsSample | NvmlXid | SamplerHealth | DriverFault
# The pipe carries batches of events. Each is this length, followed by a list in MessagePack.
BATCH_LENGTH = struct.Struct("I")
