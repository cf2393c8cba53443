"""GPUs that follow a script, as a source."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gpuroom_agent.sampler.listing_schedule import ListingSchedule
from gpuroom_core.tracking.events import (
    DeviceList,
    Event,
    JobList,
    JobSample,
    MemorySample,
    ProcessList,
    ProcessSample,
    SamplerHealth,
    VitalsSample,
)
from gpuroom_core.units import MIB
from gpuroom_core.wire.report import Device, Identity, JobExit, ScheduledJob, Vitals


@dataclass(frozen=True)
class SimulatedProcess:
    """One process on one GPU at one moment."""

    identity: Identity
    used_mib: float
    busy: bool = True
    age_s: float | None = None
    utilization_ratio: float = 0.76  # while it is busy


@dataclass(frozen=True)
class SimulatedJob:
    """A Slurm job or a pod that has a GPU at one moment."""

    job: ScheduledJob
    exit: JobExit | None = None  # how it will end


# Returns the processes on a GPU, given the seconds since `zero_at`.
Script = Callable[[float], Iterable[SimulatedProcess]]


@dataclass(frozen=True)
class SimulatedGpu:
    name: str
    total_mib: int
    script: Script
    nvlink_group: int | None = None
    scheduler: Callable[[float], SimulatedJob | None] | None = None  # takes the same time as the script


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


class SimulatedSource:
    """Each poll reads the scripts once, at the time that `clock` gives. It never waits."""

    def __init__(self, node: str, gpus: Sequence[SimulatedGpu], zero_at: float, clock: Callable[[], float]) -> None:
        self._gpus, self._zero_at, self._clock = gpus, zero_at, clock
        devices = [
            Device(simulated_uuid(node, index), index, gpu.name, gpu.total_mib * MIB, 0, nvlink_group=gpu.nvlink_group)
            for index, gpu in enumerate(gpus)
        ]
        self._events: list[Event] = [
            DeviceList(zero_at, devices, [None] * len(gpus), "simulated"),
            SamplerHealth(0.1),
        ]
        self._schedules = [ListingSchedule() for _ in gpus]
        self._used_bytes: list[int | None] = [None] * len(gpus)
        self._uuids = [device.uuid for device in devices]
        self._given: list[SimulatedJob | None] = [None] * len(gpus)

    def now(self) -> float:
        return self._clock()

    def poll(self, timeout_s: float) -> list[Event]:
        now, events, self._events = self._clock(), self._events, []
        for position, (gpu, schedule) in enumerate(zip(self._gpus, self._schedules, strict=True)):
            processes = list(gpu.script(now - self._zero_at))
            used_bytes = min(gpu.total_mib, sum(round(process.used_mib) for process in processes)) * MIB
            events.append(MemorySample(now, position, used_bytes))
            if used_bytes != self._used_bytes[position]:
                self._used_bytes[position] = used_bytes
                schedule.memory_changed(used_bytes)
            if schedule.is_due(now):
                schedule.listed(now, used_bytes, {process.identity.pid for process in processes})
                vitals = vitals_at(max((each.utilization_ratio for each in processes if each.busy), default=0.0))
                samples = [_sample_of(process) for process in processes]
                events += VitalsSample(now, position, vitals), ProcessList(now, position, used_bytes, samples)
        return events + self._job_events(now)

    def close(self) -> None:
        pass

    def _job_events(self, now: float) -> list[Event]:
        given = [gpu.scheduler and gpu.scheduler(now - self._zero_at) for gpu in self._gpus]
        before, self._given = self._given, given
        if given == before:
            return []
        samples: dict[str, JobSample] = {}
        for gpu_uuid, each in zip(self._uuids, given, strict=True):
            if each:
                samples.setdefault(each.job.key, JobSample(each.job, [], now)).uuids.append(gpu_uuid)
        running = set(samples)
        for gpu_uuid, each in zip(self._uuids, before, strict=True):
            if each and each.job.key not in running:
                samples.setdefault(each.job.key, JobSample(each.job, [], None, now, each.exit)).uuids.append(gpu_uuid)
        return [JobList(list(samples.values()))]


def _sample_of(process: SimulatedProcess) -> ProcessSample:
    used_bytes = round(process.used_mib) * MIB
    return ProcessSample(str(process.identity.pid), process.identity, used_bytes, process.busy, age_s=process.age_s)
