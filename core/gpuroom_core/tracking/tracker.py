"""Track all GPUs of a node, including GPUs that appear, disappear or are renumbered."""

from collections.abc import Sequence

from msgspec import Struct, field

from gpuroom_core.tracking.device import DeviceTrack
from gpuroom_core.tracking.jobs import JobTracker
from gpuroom_core.units import DAY_S
from gpuroom_core.wire.faults import Fault
from gpuroom_core.wire.report import MAX_ENDINGS, MAX_GPUS, Device, Ending, Envelope, Gpu


class Tracker(Struct):
    """Its state holds only plain values, so that the agent can save it and continue after a restart."""

    salt: str
    gpus: dict[str, DeviceTrack] = {}
    endings: list[Ending] = []
    report_due: bool = field(default=False, name="news")
    jobs: JobTracker = field(default_factory=JobTracker)

    def observe_devices(self, at: float, devices: Sequence[Device]) -> list[DeviceTrack]:
        """Take the driver's full list, and return a track for each entry. Tracks follow the UUID, not the index."""
        tracks, known = [], set(self.gpus)
        for device in devices[:MAX_GPUS]:
            if device.known_uuid is None:
                device = self._last_known(device, devices)
            track = self.gpus.setdefault(device.uuid, DeviceTrack(device, self.salt))
            self.report_due |= track.device != device
            track.device, track.missing_since = device, None
            tracks.append(track)
        listed = {track.device.uuid for track in tracks}
        new_gpu_indices = {t.device.index for t in tracks if t.device.uuid not in known and t.device.mig_index is None}
        for track in [track for uuid, track in self.gpus.items() if uuid not in listed]:
            self._handle_missing(at, track, tracks, replaced=track.device.index in new_gpu_indices)
        return tracks

    def expire(self, at: float) -> None:
        """Forget the GPUs that have been missing for a day."""
        for track in [track for track in self.gpus.values() if at - (track.missing_since or at) > DAY_S]:
            self._forget(at, track)

    def _last_known(self, device: Device, devices: Sequence[Device]) -> Device:
        """If a GPU's UUID cannot be read, assume that it is the GPU last seen at its index."""
        current_uuids = {other.uuid for other in devices}
        for track in self.gpus.values():
            known = track.device
            if (known.index, known.mig_index) == (device.index, None) and known.uuid not in current_uuids:
                return known
        return device

    def _handle_missing(self, at: float, track: DeviceTrack, listed: list[DeviceTrack], *, replaced: bool) -> None:
        device = track.device
        same_index = [other for other in listed if other.device.index == device.index]
        if device.mig_index is not None and any(o.fault or not o.device.name for o in same_index):
            track.observe_fault(Fault("parent_unreadable"))
            return
        # A replaced GPU, a removed part of a GPU and a GPU with no known UUID are forgotten. Any other is a fault.
        if device.mig_index is not None or device.partition or device.known_uuid is None or replaced:
            self._forget(at, track)
        else:
            track.missing_since = track.missing_since or at
            track.observe_fault(Fault("gpu_missing"))

    def _forget(self, at: float, track: DeviceTrack) -> None:
        track.end_all(at)
        self.endings += track.endings
        del self.gpus[track.device.uuid]
        self.report_due = True

    def observe_fault(self, fault: Fault | None) -> None:
        """No GPU can be read: because of `fault`, or, if that is None, because the agent has released the driver."""
        for track in self.gpus.values():
            track.observe_fault(fault)

    def clear_fatal_xids(self) -> None:
        """The GPUs may have been reset."""
        for track in self.gpus.values():
            track.fatal_xid = None

    def is_report_due(self) -> bool:
        return self.report_due or any(track.report_due for track in self.gpus.values())

    def describe(self, now: float) -> list[Gpu]:
        tracks = sorted(
            self.gpus.values(), key=lambda t: (t.device.index, t.device.mig_index is not None, t.device.label)
        )
        gpus = [track.describe(now) for track in tracks[:MAX_GPUS]]
        # ECC counts and recovery advice exist only for the whole GPU, so MIG instances inherit their parent's fault.
        parents = {gpu.device.index: gpu for gpu in gpus if gpu.device.partitioned}
        for gpu, track in zip(gpus, tracks, strict=False):
            if gpu.device.mig_index is not None and not track.fault and (parent := parents.get(gpu.device.index)):
                gpu.fault, gpu.fault_code = parent.fault, parent.fault_code
        return gpus

    def take_history(self) -> tuple[list[Envelope], list[Ending]]:
        """What has happened since the last call. Endings beyond one report's limit wait for the next."""
        envelopes = []
        for track in self.gpus.values():
            envelopes += track.take_envelopes()
            self.endings += track.endings
            track.endings, track.report_due = [], False
        endings, self.endings = self.endings[:MAX_ENDINGS], self.endings[MAX_ENDINGS:]
        self.report_due = bool(self.endings)
        return envelopes, endings
