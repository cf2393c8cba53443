"""A simulated node that makes reports as an agent does, on a clock that the caller moves."""

from collections.abc import Sequence

from gpuroom_agent.monitor import Monitor
from gpuroom_agent.reporter import Reporter
from gpuroom_agent.sources.simulation.source import SimulatedGpu, SimulatedSource
from gpuroom_core.tracking.tracker import Tracker
from gpuroom_core.wire.report import Report


class SimulatedNode:
    def __init__(self, name: str, gpus: Sequence[SimulatedGpu], zero_at: float) -> None:
        self.name, self._now = name, zero_at
        self.monitor = Monitor(SimulatedSource(name, gpus, zero_at, lambda: self._now), Tracker(name))
        self._reporter = Reporter(name, "simulation", simulated=True)

    def sample(self, now: float) -> None:
        self._now = now
        self.monitor.poll(0)

    def report(self, now: float) -> Report:
        self._now = now
        report = self._reporter.report(self.monitor.take())
        report.clock_offset_s = 0.0
        return report
