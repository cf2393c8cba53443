"""Feed a tracker from this machine's driver."""

from collections.abc import Collection

from msgspec import structs

from gpuroom_agent.clock import uptime_s
from gpuroom_agent.drivers.nvidia.errors import SILENT_DRIVER
from gpuroom_agent.processes.attribution import Attribution
from gpuroom_agent.sampler.messages import (
    DeviceList,
    MemorySample,
    ProcessList,
    SampleBatch,
    SamplerHealth,
    VitalsSample,
    XidEvent,
)
from gpuroom_agent.sampler.supervisor import DRIVER_HANG_S, Supervisor
from gpuroom_core import __version__
from gpuroom_core.tracking.device import DeviceTrack
from gpuroom_core.tracking.tracker import Tracker
from gpuroom_core.wire.report import Reading

# A busy driver can stall for some seconds; after this long a reading is no longer current.
_SILENCE_S = 6.0


class NvmlSource:
    def __init__(
        self,
        node: str,
        tracker: Tracker,
        boot_epoch_s: float,
        only: Collection[int] | None = None,
        *,
        patient: bool = False,
    ) -> None:
        """If `patient`, a driver that is slow to start is waited for, at the price of naming a dead one late."""
        self.tracker = tracker
        self.ready = False  # every GPU has been read once, or we know why not
        self._node, self._boot_epoch_s, self._patient = node, boot_epoch_s, patient
        self._supervisor, self._attribution = Supervisor(only), Attribution()
        self._tracks: list[DeviceTrack] = []
        self._driver_version: str | None = None
        self._driver_fault: str | None = None
        self._condition: SamplerHealth | None = None
        self._released = False
        self._heard_at = self.now()
        self._sampled_at: dict[str, float] = {}

    def now(self) -> float:
        return self._boot_epoch_s + uptime_s()

    def poll(self, timeout_s: float) -> None:
        """Wait up to `timeout_s` for samples, and hand them to the tracker."""
        if self._released:
            self._released, self._heard_at = False, self.now()
        frames = self._supervisor.poll(timeout_s)
        for frame in frames:
            self._apply(frame)
        now = self.now()
        quarantined = self._supervisor.quarantined()
        # Each GPU that hangs costs a child and some seconds; that is not yet a silent driver.
        silence_s = DRIVER_HANG_S if self._patient and not self.ready else _SILENCE_S + (2 if quarantined else 0)
        if frames:
            self._heard_at = now
        elif now - self._heard_at > silence_s and self._driver_fault is None:
            self._fail(SILENT_DRIVER)
        for track in self._tracks if self._driver_fault is None else ():
            cause = quarantined.get(track.device.index)
            silent_s = now - self._sampled_at.get(track.device.uuid, 0.0)
            if silent_s > _SILENCE_S and (cause or not track.fault) and (cause or frames):
                track.observe_fault(cause)

    def release(self) -> None:
        """Let go of the driver until the next `poll`, so that a GPU can be reset."""
        if not self._released:
            self._supervisor.close()
            self._released, self._driver_fault = True, None
            self.tracker.observe_fault(None)
            for track in self.tracker.gpus.values():
                track.fatal_xid = None

    def close(self) -> None:
        self._supervisor.close()

    def reading(self, now: float) -> Reading:
        gpus = self.tracker.describe(now)
        for gpu in gpus:
            gpu.released = self._released
        return Reading(
            gpus,
            driver_version=self._driver_version,
            driver_fault=self._driver_fault,
            driver_gaps=self._condition.gaps if self._condition else [],
            sample_every_s=self._condition.sample_every_s if self._condition else None,
            agent_version=__version__,
        )

    def _fail(self, cause: str) -> None:
        self.tracker.report_due |= cause != self._driver_fault
        self._driver_fault, self.ready = cause, True
        self.tracker.observe_fault(cause)

    def _apply(self, frame: SampleBatch) -> None:
        if frame.device_list:
            self._take_inventory(frame.device_list)
        base_s, tracks, last_tick = self._boot_epoch_s, self._tracks, None
        for event in frame.events:
            if isinstance(event, MemorySample):
                at, last_tick = base_s + event.at, event
                for track, used_bytes in zip(tracks, event.used_bytes, strict=True):
                    if used_bytes is not None:
                        track.observe_memory(at, used_bytes)
            elif isinstance(event, ProcessList):
                at, processes = base_s + event.at, event.processes
                listed = None if processes is None else [self._attribution.identify(entry, at) for entry in processes]
                tracks[event.position].observe_processes(at, event.used_bytes, listed)
            elif isinstance(event, VitalsSample):
                tracks[event.position].observe_vitals(base_s + event.at, event.vitals)
            elif isinstance(event, XidEvent):
                tracks[event.position].observe_xid(base_s + event.at, event.code)
            elif isinstance(event, SamplerHealth):
                self._condition, self.ready = event, True
            else:
                self._fail(event.cause)
        if last_tick:
            self.tracker.report_due |= self._driver_fault is not None
            self._driver_fault = None
            self.tracker.expire(base_s + last_tick.at)
            for track, used_bytes in zip(tracks, last_tick.used_bytes, strict=True):
                if used_bytes is not None:
                    self._sampled_at[track.device.uuid] = base_s + last_tick.at

    def _take_inventory(self, device_list: DeviceList) -> None:
        if self._driver_version not in (None, device_list.driver_version):
            # Loading another driver resets the GPUs.
            for track in self.tracker.gpus.values():
                track.fatal_xid = None
        self._driver_version = device_list.driver_version
        # History is kept by UUID, so a stand-in for one must be unique in the cluster.
        devices = [
            device if device.known_uuid else structs.replace(device, uuid=f"{device.uuid}@{self._node[:200]}")
            for device in device_list.devices
        ]
        self._tracks = self.tracker.observe_devices(self.now(), devices)
        self._sampled_at = {uuid: at for uuid, at in self._sampled_at.items() if uuid in self.tracker.gpus}
        for track, fault in zip(self._tracks, device_list.faults, strict=True):
            if fault or track.memory.used_bytes is None:
                track.observe_fault(fault)
