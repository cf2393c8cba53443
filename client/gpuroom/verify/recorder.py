"""Run gpuroom's own monitor, as the agent does, and keep what it saw."""

from collections import defaultdict
from collections.abc import Callable

from gpuroom.verify.child import Child
from gpuroom_agent.monitor import Monitor
from gpuroom_core.tracking.events import MemorySample, ProcessList, VitalsSample
from gpuroom_core.wire.report import Gpu

_POLL_S = 0.05


class Recorder:
    """GPUs are named by UUID."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self.now = monitor, monitor.source.now
        self._samples: dict[str, list[tuple[float, int]]] = defaultdict(list)
        self._sampled_at = 0.0
        self.lists: dict[str, ProcessList] = {}  # the latest
        self.activity_read_at: dict[str, float] = defaultdict(float)

    def gpus(self) -> list[Gpu]:
        return self._monitor.tracker.describe(self.now())

    def used_bytes(self, uuid: str, since: float) -> list[int]:
        return [used_bytes for at, used_bytes in self._samples[uuid] if at >= since]

    def wait_until(self, condition: Callable[[], object], timeout_s: float) -> bool:
        deadline = self.now() + timeout_s
        while not (is_true := bool(condition())) and self.now() < deadline:
            self._poll()
        return is_true

    def catch_up(self) -> None:
        """The sampler sends its readings in batches. Wait for one that was taken after now."""
        now = self.now()
        self.wait_until(lambda: self._sampled_at > now, 10)

    def read_line(self, child: Child, timeout_s: float) -> str | None:
        """None if the child ends, or does not answer in time."""
        deadline = self.now() + timeout_s
        while (line := child.read_line()) is None and not child.has_ended and self.now() < deadline:
            self._poll()
        return line

    def _poll(self) -> None:
        # One at a time, because an event can change which GPU a position means.
        for event in self._monitor.source.poll(_POLL_S) or ():
            self._monitor.apply([event])
            if not isinstance(event, MemorySample | ProcessList | VitalsSample):
                continue
            uuid = self._monitor.tracks[event.position].device.uuid
            if isinstance(event, ProcessList):
                self.lists[uuid] = event
            elif isinstance(event, VitalsSample):
                self.activity_read_at[uuid] = event.at
            elif event.used_bytes is not None:
                self._samples[uuid].append((event.at, event.used_bytes))
                self._sampled_at = event.at
