"""Feed a tracker from a source, and take its readings. The agent, `run`, `analyze` and the simulation all use this."""

import threading
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from gpuroom_agent.sources.source import Source
from gpuroom_core import __version__
from gpuroom_core.tracking.device import DeviceTrack
from gpuroom_core.tracking.events import (
    DeviceList,
    DeviceUnreadable,
    DriverFault,
    DriverReleased,
    DriverStarting,
    Event,
    JobChange,
    JobList,
    MemorySample,
    NewProcessFault,
    ProcessList,
    SamplerHealth,
    VitalsSample,
    XidEvent,
)
from gpuroom_core.tracking.tracker import Tracker
from gpuroom_core.wire.faults import Fault, code_of, no_readings_yet, sentence_of
from gpuroom_core.wire.report import REPORT_EVERY_S, Ending, Envelope, Gpu, JobOnNode, Reading

# An important change is reported quickly, but a job that grows while it starts must not send ten reports a second.
_URGENT_EVERY_S = 0.4
_READ_POLL_S = 0.25


class Observation(Struct):
    """A node at one moment, and what has happened since the previous observation."""

    at: float
    reading: Reading
    envelopes: list[Envelope]
    endings: list[Ending]
    jobs: list[JobOnNode] = []


class Monitor:
    def __init__(
        self,
        source: Source,
        tracker: Tracker,
        every_s: float = REPORT_EVERY_S,
        urgent_every_s: float = _URGENT_EVERY_S,
        on_slow_start: Callable[[], None] = lambda: None,
        find_jobs: Callable[[float, list[Gpu]], Sequence[JobList]] | None = None,
    ) -> None:
        """An observation is due after `every_s`, or after `urgent_every_s` if something important has changed.

        `find_jobs` is asked at each observation, for a source that does not list the scheduler's jobs itself.
        """
        self.source, self.tracker = source, tracker
        self.ready = False  # every GPU has been read once, or the source has said why not
        self._every_s, self._urgent_every_s, self._taken_at = every_s, urgent_every_s, float("-inf")
        self.tracks: list[DeviceTrack] = []  # by position in the latest DeviceList
        self._driver_version: str | None = None
        self._driver_fault: Fault | None = None
        self._new_process_fault: Fault | None = None
        self.slow_start: Fault | None = None
        self._on_slow_start, self._find_jobs = on_slow_start, find_jobs
        self._health = SamplerHealth(None)
        self._released = False

    def observations(
        self, stop: threading.Event, poll_s: float, has_other_news: Callable[[], bool] = lambda: False
    ) -> Iterator[Observation]:
        """Each observation when it is due, until the source ends. The two conditions are checked every `poll_s`."""
        while not stop.is_set():
            # A node whose driver is slow to start reports that, so that it is not taken to be down.
            has_state = self.ready or self.slow_start is not None
            if self.poll(max(0.0, min(poll_s, self.due_in_s())) if has_state else poll_s) is None:
                return
            if not (self.ready or self.slow_start):
                continue
            if self.due_in_s() > self._urgent_every_s and has_other_news():
                self.tracker.report_due = True
            if self.due_in_s() <= 0:
                yield self.take()

    def read(self, watch_s: float = 0.0) -> Observation:
        """Read for `watch_s`, and at least until every GPU has answered or failed."""
        until, wait_s = self.source.now() + watch_s, 0.0
        while self.poll(wait_s) is not None and (not self.ready or self.source.now() < until):
            wait_s = max(0.0, min(_READ_POLL_S, until - self.source.now())) if self.ready else _READ_POLL_S
        return self.take()

    def poll(self, timeout_s: float) -> Sequence[Event] | None:
        """Apply the source's next events to the tracker, and return them. Returns None when the source has ended."""
        events = self.source.poll(timeout_s)
        self.apply(events or ())
        return events

    def apply(self, events: Sequence[Event]) -> None:
        for event in events:
            # Nearly all events are memory samples, so they are handled inline for speed.
            if not isinstance(event, MemorySample):
                self._apply(event)
                continue
            if self._driver_fault:
                self._driver_fault, self.tracker.report_due = None, True
            if event.used_bytes is not None:
                self.tracks[event.position].observe_memory(event.at, event.used_bytes)

    def due_in_s(self) -> float:
        every_s = self._urgent_every_s if self.tracker.is_report_due() else self._every_s
        return self._taken_at + every_s - self.source.now()

    def take(self) -> Observation:
        now = self._taken_at = self.source.now()
        self.tracker.expire(now)
        gpus, missing = self.tracker.describe(now), self._health.missing_readings
        if self.slow_start:
            missing = [*missing, no_readings_yet(self.slow_start)]
        for gpu in gpus:
            gpu.released = self._released
            if self._health.exporter and gpu.fault_code == "gpu_missing":
                gpu.fault = Fault("gpu_not_exported").sentence
            if (fault := self._new_process_fault) and not gpu.fault:
                gpu.fault, gpu.fault_code = Fault("new_process_fails", (fault.sentence,)).sentence, fault.code
        reading = Reading(
            gpus,
            driver_version=self._driver_version,
            driver_fault=sentence_of(self._driver_fault),
            driver_fault_code=code_of(self._driver_fault),
            driver_gaps=[each.sentence for each in missing],
            driver_gap_codes=[each.code for each in missing],
            sample_every_s=self._health.sample_every_s,
            agent_version=__version__,
            exporter=self._health.exporter,
        )
        if self._find_jobs:
            self.apply(self._find_jobs(now, gpus))
        envelopes, endings = self.tracker.take_history()
        return Observation(now, reading, envelopes, endings, self.tracker.jobs.count(now, reading, endings))

    def close(self) -> None:
        self.source.close()

    def _apply(self, event: Event) -> None:
        tracker = self.tracker
        match event:
            case ProcessList():
                self.tracks[event.position].observe_processes(event.at, event.used_bytes, event.processes)
            case VitalsSample():
                self.tracks[event.position].observe_vitals(event.at, event.vitals)
            case JobList():
                tracker.report_due |= tracker.jobs.observe(event.jobs)
            case JobChange():
                self.tracks[event.position].unlisted.forget()
            case XidEvent():
                self.tracks[event.position].observe_xid(event.at, event.code)
            case DeviceList():
                self._apply_device_list(event)
            case DeviceUnreadable() if event.fault or not self.tracks[event.position].fault:
                self.tracks[event.position].observe_fault(event.fault)
            case SamplerHealth():
                self._health, self.ready = event, True
                if event.exporter:  # An exporter that works again may still give no GPU's memory.
                    self._driver_fault = None
            case DriverFault():
                tracker.report_due |= event.fault != self._driver_fault
                self._driver_fault, self.slow_start, self._released, self.ready = event.fault, None, False, True
                if self._health.exporter:
                    self._forget_readings()  # An exporter that fails says nothing about the GPUs.
                else:
                    tracker.observe_fault(event.fault)
            case DriverStarting():
                self._apply_slow_start(event.reason)
            case NewProcessFault():
                self._new_process_fault, tracker.report_due = event.fault, True
            case DriverReleased():
                self._driver_fault, self.slow_start, self._released, self.ready = None, None, True, True
                tracker.observe_fault(None)
                tracker.clear_fatal_xids()

    def _apply_slow_start(self, reason: Fault | None) -> None:
        if reason and not (self.ready or self.slow_start):
            self._on_slow_start()
            self._forget_readings()  # The figures that were saved before a restart are not current.
        self.tracker.report_due |= (reason is None) != (self.slow_start is None)
        self.slow_start = reason

    def _forget_readings(self) -> None:
        for track in [track for track in self.tracker.gpus.values() if not track.fault]:
            track.observe_fault(None)

    def _apply_device_list(self, event: DeviceList) -> None:
        if self._driver_version not in (None, event.driver_version):
            self.tracker.clear_fatal_xids()  # Loading another driver resets the GPUs.
        self._driver_version, self._released = event.driver_version, False
        self.tracks = self.tracker.observe_devices(event.at, event.devices)
        for track, fault in zip(self.tracks, event.faults, strict=True):
            if fault or track.memory.used_bytes is None:
                track.observe_fault(fault)
