"""Generate reports with changing values and jobs, for a cluster too large to simulate with trackers.

Each GPU belongs to a Slurm job of its own, whose processes come and go.
"""

import os
import random
from dataclasses import dataclass

from gpuroom_agent.sources.simulation.source import simulated_uuid, vitals_at
from gpuroom_core import __version__
from gpuroom_core.units import HOUR_S, MIB, MINUTE_S
from gpuroom_core.wire.report import (
    REPORT_EVERY_S,
    Allocation,
    Device,
    Ending,
    Envelope,
    Gpu,
    Identity,
    JobGpu,
    JobHour,
    JobOnNode,
    Process,
    Reading,
    Recording,
    Report,
    ScheduledJob,
    UsageHour,
)

_TOTAL_BYTES = 81920 * MIB
_JOBS_PER_GPU = 2
_MEAN_LIFE_S = 20 * MINUTE_S
_USERS = 200


@dataclass
class _Job:
    id: str
    identity: Identity
    peak_bytes: int
    started_at: float
    ends_at: float


class LoadNode:
    def __init__(self, name: str, gpus: int, now: float) -> None:
        self.name = name
        self._random = random.Random(name)
        self._instance, self._sequence, self._second = os.urandom(8).hex(), 0, int(now - REPORT_EVERY_S)
        self._devices = [
            Device(simulated_uuid(name, index), index, "NVIDIA A100-SXM4-80GB", _TOTAL_BYTES, 0, nvlink_group=0)
            for index in range(gpus)
        ]
        self._users = [f"sim-user-{self._random.randrange(_USERS):03d}" for _ in range(3)]
        self._slurm = [self._new_slurm_job(device, now) for device in self._devices]
        self._jobs = [[self._new_job(now, record.job) for _ in range(_JOBS_PER_GPU)] for record in self._slurm]
        self._usage: dict[str | None, UsageHour] = {}

    def report(self, now: float) -> Report:
        self._sequence += 1
        seconds = range(max(self._second, int(now) - MINUTE_S), int(now) + 1)
        report = Report(self.name, "simulation", self._instance, self._sequence, now, 0.0, simulated=True)
        gpus = []
        for device, jobs, record in zip(self._devices, self._jobs, self._slurm, strict=True):
            for position, job in enumerate(jobs):
                if now >= job.ends_at:
                    report.endings.append(self._ending(job, device, now))
                    jobs[position] = self._new_job(now, record.job)
            processes = [self._process(job, now) for job in jobs]
            used_bytes = sum(process.used_bytes or 0 for process in processes)
            peak_bytes = sum(job.peak_bytes for job in jobs)
            lows = [used_bytes - self._random.getrandbits(8) * 2 * MIB for _ in seconds]
            highs = [min(peak_bytes, used_bytes + self._random.getrandbits(8) * 2 * MIB) for _ in seconds]
            percent = self._random.randrange(60, 100)
            report.envelopes.append(Envelope(device.uuid, seconds[0], lows, highs, percent))
            gpu = Gpu(device, used_bytes=used_bytes, peak_bytes=peak_bytes, unlisted_bytes=0, unlisted_peak_bytes=0)
            gpu.vitals, gpu.processes = vitals_at(percent / 100), processes
            gpu.allocations = (Allocation(record.job, 0.0, opened=True),)
            _count_slurm_job(record, gpu, now)
            gpus.append(gpu)
            self._count_usage(processes, now, len(seconds) - 1)
        report.reading = Reading(gpus, "simulated", sample_every_s=0.1, agent_version=__version__)
        if report.endings or self._sequence % 12 == 0:
            report.usage = list(self._usage.values())
        if self._sequence % 12 == 1:
            report.jobs = self._slurm
        self._second = int(now)
        return report

    def _new_slurm_job(self, device: Device, now: float) -> JobOnNode:
        user = self._random.choice(self._users)
        job = ScheduledJob(str(self._random.randrange(10**6, 10**8)), account=f"sim-group-{user[-1]}", user=user)
        job.name, job.node_count = "train", 1
        return JobOnNode(os.urandom(8).hex(), job, now, now, [JobGpu(device, given=True, opened=True)])

    def _new_job(self, now: float, slurm: ScheduledJob) -> _Job:
        pid = self._random.randrange(1000, 4_000_000)
        command = f"python train.py --config configs/experiment-{pid % 97}.yaml --seed {pid % 13}"
        identity = Identity(pid, slurm.user, "python", command, ancestors=(pid - 1, 900))
        identity.slurm_job, identity.slurm_account = slurm.slurm_job, slurm.account
        peak_bytes = self._random.randrange(2000, 34000) * MIB
        return _Job(os.urandom(8).hex(), identity, peak_bytes, now, now + self._random.expovariate(1 / _MEAN_LIFE_S))

    def _process(self, job: _Job, now: float) -> Process:
        used_bytes = job.peak_bytes - self._random.getrandbits(9) * 2 * MIB
        age_s = round(now - job.started_at, 1)
        return Process(job.id, job.identity, age_s, used_bytes, job.peak_bytes, job.peak_bytes, idle_s=0.0)

    def _ending(self, job: _Job, device: Device, now: float) -> Ending:
        def curve(span_s: float, points: int) -> list[tuple[float, int, int]]:
            sizes = (job.peak_bytes - self._random.getrandbits(9) * 2 * MIB for _ in range(points))
            return [(round(span_s * (1 - at / points), 2), size, size) for at, size in enumerate(sizes)]

        recording = Recording(curve(now - job.started_at, 160), curve(MINUTE_S, 60), curve(MINUTE_S, 300), [])
        return Ending(self._process(job, now), device, now, recording)

    def _count_usage(self, processes: list[Process], now: float, elapsed_s: float) -> None:
        hour = int(now // HOUR_S * HOUR_S)
        for process in processes:
            user = process.identity.user
            if user not in self._usage or self._usage[user].hour != hour:
                self._usage[user] = UsageHour(hour, user)
            line = self._usage[user]
            line.gpu_s += elapsed_s / len(processes)
            line.held_byte_s += (process.used_bytes or 0) * elapsed_s
            line.busy_byte_s = line.held_byte_s


def _count_slurm_job(record: JobOnNode, gpu: Gpu, now: float) -> None:
    start, step_s, record.seen_at = int(now // HOUR_S * HOUR_S), max(0.0, now - record.seen_at), now
    if not record.hours or record.hours[0].hour != start:
        record.hours = [JobHour(start)]
    totals, hour, ratio = record.gpus[0], record.hours[0], gpu.vitals.utilization_ratio or 0 if gpu.vitals else 0
    totals.peak_bytes = max(totals.peak_bytes or 0, gpu.peak_bytes or 0)
    totals.seen_s = totals.used_s = totals.measured_s = totals.seen_s + step_s
    hour.allocated_s = hour.used_s = hour.measured_s = hour.gpu_s = hour.gpu_s + step_s
    hour.held_byte_s = hour.busy_byte_s = hour.held_byte_s + (gpu.used_bytes or 0) * step_s
    totals.busy_s += step_s * ratio
    hour.busy_s += step_s * ratio
