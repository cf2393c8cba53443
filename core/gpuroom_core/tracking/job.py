"""Add up what one Slurm job or pod does with its GPUs on one node."""

import hashlib
from collections.abc import Mapping

from msgspec import Struct, structs

from gpuroom_core.jobs import completed_job, scheduled_job
from gpuroom_core.tracking.events import JobSample
from gpuroom_core.tracking.gpu_use import GpuUse, GpuUseMeter, measure_use
from gpuroom_core.tracking.usage import share_of_gpu
from gpuroom_core.units import HOUR_S, MINUTE_S
from gpuroom_core.wire.report import (
    MAX_GPUS,
    MAX_JOB_HOURS,
    REPORT_EVERY_S,
    Allocation,
    Device,
    Ending,
    Gpu,
    JobExit,
    JobGpu,
    JobHour,
    JobOnNode,
    Process,
    Reading,
)

# A young job is reported more often, so that `gpuroom job` soon has its figures.
_REPORT_AGE_RATIO = 0.1


class JobTrack(Struct):
    record: JobOnNode  # without its GPUs, which are in `meters`
    meters: dict[str, GpuUseMeter] = {}  # by UUID
    sent_at: float | None = None

    @staticmethod
    def start(sample: JobSample, now: float) -> "JobTrack":
        now = min(now, sample.ended_at or now)
        started_at = min(now, sample.started_at or now)
        digest = hashlib.blake2b(f"{sample.job.key}/{now}".encode(), digest_size=8).hexdigest()
        return JobTrack(JobOnNode(digest, sample.job, started_at, started_at))

    def count(
        self, sample: JobSample, now: float, reading: Reading, max_step_s: float, jobs_on_gpu: Mapping[str, int]
    ) -> None:
        """The jobs on one GPU split its time evenly, so that hours add up."""
        record, at = self.record, min(now, sample.ended_at or now)
        record.job, record.exporter = completed_job(sample.job, record.job), reading.exporter
        record.started_at = min(record.started_at, sample.started_at or now)
        step_s = max(0.0, at - record.seen_at)
        if sample.uuids:  # The source can correct which GPUs the job has.
            self.meters = {uuid: m for uuid, m in self.meters.items() if m.totals.opened or uuid in sample.uuids}
        for gpu in reading.gpus:
            if not has_gpu(sample, gpu) or (meter := self._meter(gpu.device)) is None:
                continue
            meter.totals.given |= gpu.device.uuid in sample.uuids
            jobs = jobs_on_gpu.get(gpu.device.uuid) or 1
            share = share_of_gpu(gpu.device, reading.gpus) / jobs
            self._count_allocated(at, step_s, share)
            if gpu.used_bytes is not None and sample.ended_at is None:
                use = measure_use(gpu, _own_processes(sample, gpu), at - record.started_at, jobs)
                _count_use(self._hour(at), meter, use, step_s if step_s <= max_step_s else 0.0, share)
        record.seen_at = max(record.seen_at, at)

    def observe_ending(self, ending: Ending) -> None:
        """A process can reach its peak and end between two readings."""
        if meter := self._meter(ending.device):
            meter.note_peak(ending.process.peak_bytes)

    def may_be_hidden(self, gpus: list[Gpu]) -> bool:
        """A job that is known only from its processes has not ended just because the driver gives no list."""
        is_known_to_scheduler = any(meter.totals.given for meter in self.meters.values())
        return not is_known_to_scheduler and any(g.processes is None for g in gpus if g.device.uuid in self.meters)

    def allocation(self, gpu: Gpu) -> Allocation | None:
        meter = self.meters.get(gpu.device.uuid)
        if meter is None or not meter.totals.given:
            return None
        return Allocation(self.record.job, meter.idle_s and round(meter.idle_s, 1), meter.totals.opened)

    def is_due(self, now: float) -> bool:
        every_s = min(MINUTE_S, max(REPORT_EVERY_S - 1, _REPORT_AGE_RATIO * (now - self.record.started_at)))
        return self.sent_at is None or now - self.sent_at >= every_s

    def take(self, now: float) -> JobOnNode:
        """A copy, because the report is sent by another thread."""
        record, self.sent_at = self.record, now
        gpus = [structs.replace(meter.totals) for meter in self.meters.values()]
        hours, record.hours = [structs.replace(hour) for hour in record.hours], record.hours[-1:]
        return structs.replace(record, gpus=gpus, hours=hours)

    def end(self, exit: JobExit | None = None) -> JobOnNode:
        return structs.replace(self.take(self.record.seen_at), ended=True, exit=exit)

    def _meter(self, device: Device) -> GpuUseMeter | None:
        if device.uuid not in self.meters and len(self.meters) < MAX_GPUS:
            self.meters[device.uuid] = GpuUseMeter(JobGpu(device))
        return self.meters.get(device.uuid)

    def _hour(self, at: float) -> JobHour:
        hours, start = self.record.hours, int(at // HOUR_S * HOUR_S)
        if (found := next((hour for hour in hours if hour.hour == start), None)) is None:
            self.record.hours = sorted([*hours, found := JobHour(start)], key=lambda hour: hour.hour)[-MAX_JOB_HOURS:]
        return found

    def _count_allocated(self, at: float, step_s: float, share: float) -> None:
        """The job had the GPU during an outage too. That time is added to the hours in which it lies."""
        since = max(at - step_s, (at // HOUR_S + 1 - MAX_JOB_HOURS) * HOUR_S)
        while since < at:
            until = min(at, (since // HOUR_S + 1) * HOUR_S)
            self._hour(since).allocated_s += (until - since) * share
            since = until


def has_gpu(sample: JobSample, gpu: Gpu) -> bool:
    # A MIG parent lists its instances' processes again.
    return not gpu.device.partitioned and (gpu.device.uuid in sample.uuids or bool(_own_processes(sample, gpu)))


def _own_processes(sample: JobSample, gpu: Gpu) -> list[Process]:
    """On a GPU that the job was given, a process of no job counts too: it can be the job's container or login."""
    keys = {sample.job.key, None} if gpu.device.uuid in sample.uuids else {sample.job.key}
    jobs = ((process, scheduled_job(process.identity)) for process in gpu.processes or () if process.is_job)
    return [process for process, job in jobs if (job and job.key) in keys]


def _count_use(hour: JobHour, meter: GpuUseMeter, use: GpuUse, step_s: float, share: float) -> None:
    gpu_s, byte_s, counts_as = step_s * share, step_s * (use.used_bytes or 0), meter.count(use, step_s)
    hour.gpu_s += gpu_s * use.holds
    hour.held_byte_s += byte_s
    if use.utilization_ratio is not None:
        hour.measured_s += gpu_s
        hour.busy_s += gpu_s * use.utilization_ratio
    if counts_as == "used":
        hour.used_s += gpu_s
        hour.busy_byte_s += byte_s
    elif counts_as == "idle":
        hour.idle_s += gpu_s
        hour.idle_byte_s += byte_s
