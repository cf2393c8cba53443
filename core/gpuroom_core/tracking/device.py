"""Track one GPU or MIG instance."""

import hashlib
from collections.abc import Collection, Sequence

from msgspec import Struct, field

from gpuroom_core.tracking.envelope import as_curve
from gpuroom_core.tracking.events import ProcessSample
from gpuroom_core.tracking.memory import MemoryTrack
from gpuroom_core.tracking.process import ProcessTrack, UnlistedTrack
from gpuroom_core.units import DAY_S, MIB, MINUTE_S
from gpuroom_core.wire.faults import Fault, code_of, sentence_of
from gpuroom_core.wire.report import (
    MAX_POINTS,
    MAX_PROCESSES_PER_GPU,
    PEAK_WINDOW_S,
    Device,
    Ending,
    Envelope,
    Gpu,
    Growth,
    Neighbour,
    Process,
    Recording,
    Vitals,
    Xid,
)
from gpuroom_core.xids import breaks_gpu, describe_xid

# If the device's peak exceeds the process lists by less than this, it is rounding and not a spike.
_UNSEEN_SPIKE_BYTES = 32 * MIB
# A process's memory is freed a little after it leaves the list.
_TEARDOWN_S = 3.0
_MAX_NEIGHBOURS = 16
_MAX_UTILIZATIONS = 16  # A report covers one or two. The limit is for users of the tracker that take no envelopes.


def _share_spike(
    unseen_bytes: int, running: Sequence[tuple[ProcessTrack, ProcessSample]], *, by_size: bool
) -> list[int]:
    """Divide a spike that no process list showed among the processes.

    Processes with recent peaks above their current size get it first, so that a steady neighbour is not charged
    repeatedly. With `by_size`, the rest is divided by size. Otherwise it is left for the processes that just ended,
    because they probably died in that spike.
    """
    sizes = [entry.used_bytes or 0 for _, entry in running]
    swings = [
        max(0, track.recent_peak_bytes() - max(size, track.used_bytes or 0))
        for (track, _), size in zip(running, sizes, strict=True)
    ]
    explained_bytes = min(unseen_bytes, sum(swings))
    rest_bytes = unseen_bytes - explained_bytes if by_size else 0
    return [
        round(explained_bytes * swing / (sum(swings) or 1) + rest_bytes * size / (sum(sizes) or 1))
        for swing, size in zip(swings, sizes, strict=True)
    ]


def _fit_into_report(gpu: Gpu, processes: list[Process]) -> None:
    """A report names only the largest processes. The memory of the others counts as unlisted."""
    if len(processes) <= MAX_PROCESSES_PER_GPU:
        return
    processes.sort(key=lambda process: -(process.peak_bytes or 0))
    gpu.processes, others = processes[:MAX_PROCESSES_PER_GPU], processes[MAX_PROCESSES_PER_GPU:]
    gpu.unlisted_bytes = (gpu.unlisted_bytes or 0) + sum(process.used_bytes or 0 for process in others)
    gpu.unlisted_peak_bytes = (gpu.unlisted_peak_bytes or 0) + sum(each.expected_peak_bytes or 0 for each in others)


class DeviceTrack(Struct):
    device: Device
    salt: str  # makes process ids unique to this node and boot
    memory: MemoryTrack = field(default_factory=MemoryTrack)
    unlisted: UnlistedTrack = field(default_factory=UnlistedTrack)
    processes: dict[str, ProcessTrack] = {}
    listed_at: float | None = None  # None while the driver gives no list
    listed_used_bytes: int = 0
    left_at: float = 0.0  # when a process last ended
    vitals: Vitals | None = None
    fault: str | None = None
    fatal_xid: int | None = None
    xids: list[tuple[float, int]] = []
    missing_since: float | None = None
    endings: list[Ending] = []
    report_due: bool = field(default=False, name="news")
    fault_code: str | None = None
    departed: list[tuple[float, ProcessTrack]] = []  # the largest processes that ended in the last minute, and when
    utilization_ratios: list[float] = []  # since the last envelopes were taken

    def observe_memory(self, at: float, used_bytes: int) -> None:
        if self.fault is not None or self.memory.used_bytes is None:
            self.fault, self.fault_code, self.report_due = None, None, True
        if self.memory.observe(at, used_bytes, self.device.usable_bytes or 1):
            self.report_due = True
        if self.listed_at is None:
            self.unlisted.observe(at, used_bytes, used_bytes)

    def observe_processes(self, at: float, used_bytes: int, listed: Sequence[ProcessSample] | None) -> None:
        """`used_bytes` is the device's use as the list was read. With no list, nothing starts or ends."""
        had_list, high_bytes = self.listed_at is not None, self.memory.take_high_bytes()
        if listed is None:
            self.report_due |= had_list
            self.listed_at = None
            return
        if not had_list:
            self.unlisted.forget()
        listed_bytes = sum(entry.used_bytes or 0 for entry in listed)
        unseen_bytes = high_bytes - max(used_bytes, self.listed_used_bytes, listed_bytes)
        if not had_list or unseen_bytes < _UNSEEN_SPIKE_BYTES:
            unseen_bytes = 0

        keys = {entry.key for entry in listed}
        ended_keys = [key for key in self.processes if key not in keys]
        running = [(self.processes.get(entry.key) or self._start(at, entry, had_list), entry) for entry in listed]
        shares_bytes = (
            _share_spike(unseen_bytes, running, by_size=not ended_keys) if unseen_bytes else [0] * len(running)
        )
        for (track, entry), share_bytes in zip(running, shares_bytes, strict=True):
            track.observe(at, entry, share_bytes)
            if entry.busy and self.fatal_xid is not None and track.since > self.xids[-1][0] + MINUTE_S:
                self.fatal_xid, self.report_due = None, True  # A new job runs on it, so it was reset.
        if ended_keys:
            self._end(at, ended_keys, max(0, unseen_bytes - sum(shares_bytes)))
        unlisted_bytes = max(0, used_bytes - listed_bytes)
        if at - self.left_at < _TEARDOWN_S:
            self.unlisted.used_bytes = unlisted_bytes
        else:
            spike_bytes = 0 if listed_bytes else unseen_bytes
            high_bytes = max(unlisted_bytes, self.unlisted.used_bytes) + spike_bytes if spike_bytes else unlisted_bytes
            self.unlisted.observe(at, unlisted_bytes, high_bytes)
        self.listed_at, self.listed_used_bytes = at, max(used_bytes, listed_bytes)

    def observe_vitals(self, at: float, vitals: Vitals) -> None:
        before = self._health_fault()
        self.vitals = vitals
        if vitals.utilization_ratio is not None:
            self.utilization_ratios = [*self.utilization_ratios[1 - _MAX_UTILIZATIONS :], vitals.utilization_ratio]
        if vitals.needs_recovery is False and self.xids and at - self.xids[-1][0] > MINUTE_S:
            self.fatal_xid = None
        self.report_due |= before != self._health_fault()

    def observe_xid(self, at: float, code: int) -> None:
        self.xids = [*self.xids[-15:], (at, code)]
        if breaks_gpu(code):
            self.fatal_xid, self.report_due = code, True

    def observe_fault(self, fault: Fault | None) -> None:
        """The GPU cannot be read. Its jobs may still be running, so none is recorded as ended."""
        self.report_due |= code_of(fault) != self.fault_code or self.memory.used_bytes is not None
        self.fault, self.fault_code = sentence_of(fault), code_of(fault)
        self.memory.used_bytes, self.vitals = None, None

    def take_envelopes(self) -> list[Envelope]:
        highs = self.unlisted.recent.highs
        possible_bytes = sum(track.peak_bytes or 0 for track in self.processes.values()) + (highs[0][1] if highs else 0)
        possible_bytes = max(possible_bytes, self.memory.used_bytes or 0)
        envelopes = self.memory.take_envelopes(self.device.uuid, self.device.usable_bytes or 1, possible_bytes)
        ratios, self.utilization_ratios = self.utilization_ratios, []
        ratio = sum(ratios) / len(ratios) if ratios else self.vitals and self.vitals.utilization_ratio
        for envelope in envelopes if ratio is not None else ():
            envelope.utilization_percent = round(100 * (ratio or 0))
        return envelopes

    def end_all(self, at: float) -> None:
        self._end(at, list(self.processes), 0)

    def endings_if_ended(self, at: float, process_ids: Collection[str]) -> list[Ending]:
        """The endings that these processes would have now. The driver can list a process after its job has ended."""
        return [self._ending(at, track) for track in self.processes.values() if track.id in process_ids]

    def describe(self, now: float) -> Gpu:
        gpu = Gpu(self.device, fault=self.fault, fault_code=self.fault_code, xids=self._xids(now, DAY_S))
        if self.fault is None and (fault := self._health_fault()):
            gpu.fault, gpu.fault_code = fault.sentence, fault.code
        if self.memory.used_bytes is None:
            return gpu
        gpu.used_bytes, gpu.vitals = self.memory.used_bytes, self.vitals
        gpu.peak_bytes = max(self.memory.recent.peak(now) or 0, gpu.used_bytes)
        gpu.flat_s = round(max(0.0, now - self.memory.rose_at), 1)
        gpu.rise_seen = self.memory.rise_seen
        gpu.climb_bytes_per_s = self.memory.climb_bytes_per_s(now, self.device.usable_bytes or 1)
        gpu.unlisted_bytes = self.unlisted.used_bytes
        gpu.unlisted_peak_bytes = max(self.unlisted.recent.peak(now) or 0, gpu.unlisted_bytes)
        gpu.unlisted_age_s = round(max(0.0, now - self.unlisted.since), 1)
        tracks = self.processes.values() if self.listed_at is not None else ()
        spare_bytes = (self.device.usable_bytes or 0) - sum(track.recent_peak_bytes() for track in tracks)
        gpu.unlisted_growth = self.unlisted.trend.growth(now, spare_bytes)
        if self.listed_at is not None:
            gpu.processes = [track.describe(now, self._growth(now, track, spare_bytes)) for track in tracks]
            _fit_into_report(gpu, gpu.processes)
        return gpu

    def _growth(self, now: float, track: ProcessTrack, spare_bytes: int) -> Growth | None:
        """A process can grow into the memory that the others leave free at their recent peaks."""
        return track.trend.growth(now, spare_bytes + track.recent_peak_bytes() - self.unlisted.used_bytes)

    def _health_fault(self) -> Fault | None:
        if self.fatal_xid is not None:
            return Fault("fatal_xid", (describe_xid(self.fatal_xid),))
        if self.vitals and self.vitals.uncorrected_ecc_errors:
            return Fault("ecc_errors")
        if self.vitals and self.vitals.needs_recovery:
            return Fault("needs_recovery")
        return None

    def _xids(self, now: float, within_s: float) -> tuple[Xid, ...]:
        return tuple(Xid(code, round(max(0.0, now - at), 1)) for at, code in self.xids if now - at < within_s)

    def _start(self, at: float, entry: ProcessSample, had_list: bool) -> ProcessTrack:
        digest = hashlib.blake2b(f"{self.salt}/{self.device.uuid}/{entry.key}".encode(), digest_size=8)
        since = at if had_list else at - (entry.age_s or 0)
        track = self.processes[entry.key] = ProcessTrack(digest.hexdigest(), entry.identity, since, at)
        self.report_due = True
        return track

    def _end(self, at: float, keys: list[str], unseen_bytes: int) -> None:
        ended_bytes = sum(self.processes[key].used_bytes or 0 for key in keys)
        for key in keys:
            track = self.processes[key]
            if unseen_bytes and track.used_bytes:
                spike_bytes = round(unseen_bytes * track.used_bytes / ended_bytes)
                track.record(at, track.used_bytes, track.used_bytes + spike_bytes)
        # A MIG parent lists its instances' processes again.
        if not self.device.partitioned:
            self.endings += [self._ending(at, self.processes[key]) for key in keys]
        recent = [entry for entry in self.departed if at - entry[0] < PEAK_WINDOW_S]
        recent += [(at, self.processes.pop(key).without_history()) for key in keys]
        self.departed = sorted(recent, key=lambda entry: -entry[1].recent_peak_bytes())[:_MAX_NEIGHBOURS]
        self.left_at, self.report_due = at, True

    def _ending(self, at: float, track: ProcessTrack) -> Ending:
        # After a gap in the readings, the recording stops at the time when the process was last seen.
        unobserved_s = round(at - track.seen_at, 1) if track.is_after_gap(at) else 0.0
        end = at if at - track.seen_at < 15 else track.seen_at
        spare_bytes = (self.device.usable_bytes or 0) - sum(t.recent_peak_bytes() for t in self.processes.values())
        recording = Recording(
            life=as_curve(track.life.points, end),
            last_minute=as_curve(track.last_minute, end)[-MAX_POINTS:],
            gpu_last_minute=as_curve(self.memory.last_minute(end), end)[-MAX_POINTS:],
            neighbours=self._neighbours(track, end, spare_bytes),
            unlisted_bytes=self.unlisted.used_bytes,
            xids=self._xids(end, MINUTE_S),
            gaps=tuple((round(end - start, 1), round(max(0.0, end - stop), 1)) for start, stop in track.gaps),
            unobserved_s=unobserved_s,
        )
        return Ending(track.describe(end, self._growth(end, track, spare_bytes)), self.device, end, recording)

    def _neighbours(self, track: ProcessTrack, end: float, spare_bytes: int) -> list[Neighbour]:
        start = max(end - PEAK_WINDOW_S, track.since)
        present = [other for other in self.processes.values() if other is not track and other.since <= end]
        found = [other.as_neighbour(start, end, self._growth(end, other, spare_bytes)) for other in present]
        for left_at, other in self.departed:
            if left_at > start and other.id != track.id:
                found.append(other.as_neighbour(start, end, None))
                found[-1].left_ago_s = round(max(0.0, end - left_at), 1)
        return sorted(found, key=lambda other: -(other.peak_bytes or 0))[:_MAX_NEIGHBOURS]
