"""An exporter as a source."""

from collections.abc import Callable
from typing import Protocol

from gpuroom_agent.sources.exporters.freshness import MAX_AGE_S, Freshness
from gpuroom_agent.sources.exporters.host_choice import HostChoice
from gpuroom_agent.sources.exporters.node_events import NodeEvents
from gpuroom_agent.sources.exporters.page import TIMEOUT_S, HostPage, Page
from gpuroom_core.tracking.events import DriverFault, Event, MemorySample, SamplerHealth
from gpuroom_core.units import format_duration
from gpuroom_core.wire.faults import Fault, MissingReading

# One failed request is no outage. A slow one may take its whole time limit, after the pause before it.
_OUTAGE_S, _SILENCE_S = 8.0, TIMEOUT_S + 7


class Pages(Protocol):
    url: str

    def next_page(self, timeout_s: float) -> Page | Fault | None: ...

    def close(self) -> None: ...


class ExporterSource:
    def __init__(self, pages: Pages, node: str | None, clock: Callable[[], float]) -> None:
        self.choice = HostChoice(pages.url, node)
        self.latest: HostPage | Fault | None = None
        self._pages, self._clock = pages, clock
        self._node_events, self._freshness = NodeEvents(), Freshness()
        self._health = SamplerHealth(None, exporter="an exporter")
        self._read_at, self._has_failed = clock(), False
        self._samples: list[MemorySample] = []
        self._sampled_at = 0.0
        self._unsent: list[Event] = []

    def now(self) -> float:
        return self._clock()

    def poll(self, timeout_s: float) -> list[Event]:
        if not self._unsent:
            self.read(timeout_s)
        events, self._unsent = self._unsent, []
        return events

    def read(self, timeout_s: float) -> None:
        """Update `latest`, and keep the events for the next poll."""
        page, now = self._pages.next_page(timeout_s), self.now()
        result = self.choice.choose(page) if isinstance(page, dict) else page
        if result is None and now - self._read_at > _SILENCE_S and not self._has_failed:
            result = Fault("exporter_down", (self._pages.url, f"it took more than {TIMEOUT_S:g} s"))
        if isinstance(result, HostPage) and not self._freshness.is_current(now, result):
            result = Fault("exporter_frozen", (self._pages.url, format_duration(MAX_AGE_S)))
        if isinstance(result, Fault):
            self._fail(now, result)
            return
        self._repeat_samples(now)
        if result is not None:
            self._observe(now, result)

    def close(self) -> None:
        self._pages.close()

    def _observe(self, now: float, host: HostPage) -> None:
        events = self._node_events.events(now, list(host.gpus.values()), host.driver_version)
        self._samples = [event for event in events if isinstance(event, MemorySample)]
        self._health = SamplerHealth(self._freshness.every_s, _missing_readings(host), host.exporter)
        self.latest, self._has_failed = host, False
        self._read_at = self._sampled_at = now
        self._unsent += [*events, self._health]

    def _fail(self, now: float, fault: Fault) -> None:
        self._samples = []
        if self.latest is None or now - self._read_at > _OUTAGE_S:
            self.latest, self._has_failed = fault, True
            self._unsent += [self._health, DriverFault(fault)]

    def _repeat_samples(self, now: float) -> None:
        """The history has a place for each second, and would show the time between two requests as a gap."""
        if now - self._read_at <= _SILENCE_S:
            seconds = range(int(self._sampled_at) + 1, int(now) + 1) if self._samples else ()
            self._unsent += [
                MemorySample(at, each.position, each.used_bytes) for at in seconds for each in self._samples
            ]
            self._sampled_at = now


def _missing_readings(host: HostPage) -> list[MissingReading]:
    missing = [MissingReading("process lists or short peaks", Fault("exporter_cannot_know", (host.exporter,)))]
    gpus = host.gpus.values()
    if any("used_bytes" not in gpu.figures or not gpu.sizes_bytes() for gpu in gpus):
        missing.append(MissingReading("memory of some GPUs", Fault("not_exported", (host.exporter,))))
    split_uuids = {gpu.identity.card_uuid for gpu in gpus if gpu.identity.device.mig_index is not None}
    unmeasured = [gpu.identity.device for gpu in gpus if gpu.vitals().utilization_ratio is None]
    if devices := [device for device in unmeasured if device.uuid not in split_uuids]:
        is_mig = any(device.mig_index is not None for device in devices)
        fault = Fault("no_profiling_counter") if is_mig else Fault("not_exported", (host.exporter,))
        missing.append(MissingReading("utilisation of some GPUs", fault))
    return missing
