"""A node whose GPUs follow a script, played through the real tracker."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gpuroom_agent.reporter import Reporter
from gpuroom_core import __version__
from gpuroom_core.tracking.process import ProcessSample
from gpuroom_core.tracking.tracker import Tracker
from gpuroom_core.units import MIB
from gpuroom_core.wire.report import Device, Identity, Reading, Report, Vitals


@dataclass(frozen=True)
class SimulatedProcess:
    """One process on one GPU at one moment."""

    identity: Identity
    used_mib: float
    busy: bool = True
    age_s: float | None = None


# The jobs on a GPU, given the seconds since the story's zero.
Script = Callable[[float], Iterable[SimulatedProcess]]


@dataclass(frozen=True)
class SimulatedGpu:
    name: str
    total_mib: int
    script: Script
    nvlink_group: int | None = None


def simulated_uuid(node: str, index: int) -> str:
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'gpuroom/simulated/{node}/{index}')}"


def vitals_at(utilization_ratio: float) -> Vitals:
    return Vitals(
        utilization_ratio=utilization_ratio,
        memory_utilization_ratio=utilization_ratio / 2,
        temperature_celsius=round(32 + 45 * utilization_ratio),
        power_watts=round(25 + 220 * utilization_ratio),
        sm_clock_mhz=1410 if utilization_ratio else 210,
        memory_clock_mhz=1593,
    )


class SimulatedNode:
    def __init__(self, name: str, cards: Sequence[SimulatedGpu], zero_at: float) -> None:
        self.name, self._cards, self._zero_at = name, cards, zero_at
        self._tracker = Tracker(name)
        self.reporter = Reporter(name, "simulation", self._tracker, simulated=True)
        devices = [
            Device(
                simulated_uuid(name, index), index, card.name, card.total_mib * MIB, 0, nvlink_group=card.nvlink_group
            )
            for index, card in enumerate(cards)
        ]
        self._tracks = self._tracker.observe_devices(zero_at, devices)
        self._listed: list[tuple[float, int]] = [(0.0, 0)] * len(cards)  # when, and the use then

    def sample(self, now: float) -> None:
        for position, (card, track) in enumerate(zip(self._cards, self._tracks, strict=True)):
            jobs = list(card.script(now - self._zero_at))
            used_bytes = min(card.total_mib, sum(round(job.used_mib) for job in jobs)) * MIB
            track.observe_memory(now, used_bytes)
            # As the sampler does: at once after a jump, and otherwise every few seconds.
            listed_at, listed_bytes = self._listed[position]
            if now - listed_at >= 5 or abs(used_bytes - listed_bytes) > 64 * MIB:
                self._listed[position] = now, used_bytes
                track.observe_vitals(now, vitals_at(0.76 if any(job.busy for job in jobs) else 0.0))
                listed = [
                    ProcessSample(
                        str(job.identity.pid), job.identity, round(job.used_mib) * MIB, job.busy, age_s=job.age_s
                    )
                    for job in jobs
                ]
                track.observe_processes(now, used_bytes, listed)

    def report(self, now: float) -> Report:
        reading = Reading(self._tracker.describe(now), "simulated", sample_every_s=0.1, agent_version=__version__)
        report = self.reporter.report(now, reading)
        report.clock_offset_s = 0.0
        return report
