"""The events that a source sends to the tracker. `position` is a device's index in the latest DeviceList."""

from msgspec import Struct

from gpuroom_core.wire.faults import Fault, MissingReading
from gpuroom_core.wire.report import Device, Identity, JobExit, ScheduledJob, Vitals


class ProcessSample(Struct):
    """One process on one GPU at one moment."""

    key: str  # the PID and the start time, because PIDs are reused
    identity: Identity
    used_bytes: int | None
    busy: bool | None = None
    graphics_only: bool = False
    age_s: float | None = None  # used only for a process that started before the tracker did
    mps_server: bool = False


class JobSample(Struct):
    """A job and the GPUs of this node that a scheduler has given to it."""

    job: ScheduledJob
    uuids: list[str]
    started_at: float | None = None
    ended_at: float | None = None
    exit: JobExit | None = None  # only with `ended_at`


class EventBase(Struct, tag=True, array_like=True, gc=False):
    """The sampler process sends events through a pipe, so their encoding is tagged and short."""


class DeviceList(EventBase):
    """All devices of the node. A source sends this first, and again whenever the list changes."""

    at: float
    devices: list[Device]
    faults: list[Fault | None]  # for each device, why it cannot be read
    driver_version: str | None = None
    labels: list[str] | None = None  # what a log calls each device, where that is not its index


class MemorySample(EventBase):
    at: float
    position: int
    used_bytes: int | None  # None means that the device gave no reading


class ProcessList(EventBase):
    at: float
    position: int
    used_bytes: int  # of the whole device, while the list was read
    processes: list[ProcessSample] | None  # None means that the driver gave no list


class VitalsSample(EventBase):
    at: float
    position: int
    vitals: Vitals


class JobList(EventBase):
    """All jobs that have a GPU of this node. A job that is no longer listed, and has no process, has ended."""

    jobs: list[JobSample]


class JobChange(EventBase):
    """Another job has the device now, so its earlier peak and rise no longer count. For a source without processes."""

    position: int


class XidEvent(EventBase):
    at: float
    position: int
    code: int


class DeviceUnreadable(EventBase):
    """The device's last reading is no longer current. `fault` is None if the cause is not known."""

    position: int
    fault: Fault | None


class DriverFault(EventBase):
    """No device can be read, until the next MemorySample."""

    fault: Fault


class DriverStarting(EventBase):
    """The driver is slow to start, so no device has a reading. That is no fault. None means that the wait is over."""

    reason: Fault | None


class NewProcessFault(EventBase):
    """The devices can still be read, but a new process cannot use the driver. None means that it can again."""

    fault: Fault | None


class DriverReleased(EventBase):
    """The source has stopped reading on request, so that a GPU can be reset."""


class SamplerHealth(EventBase):
    """The sampling rate and the missing readings. The first one also means that every device has been read once."""

    sample_every_s: float | None
    missing_readings: list[MissingReading] = []
    exporter: str | None = None  # such as "dcgm-exporter", if the readings come from one


Event = (
    DeviceList
    | MemorySample
    | ProcessList
    | VitalsSample
    | JobList
    | JobChange
    | XidEvent
    | DeviceUnreadable
    | DriverFault
    | DriverStarting
    | NewProcessFault
    | DriverReleased
    | SamplerHealth
)
