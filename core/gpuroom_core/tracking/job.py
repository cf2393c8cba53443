"""Add up what one Slurm job or pod does with its GPUs on one node."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct, structs

from gpuroom_core.jobs import scheduled_job
from gpuroom_core.tracking.events import JobSample
from gpuroom_core.tracking.usage import share_of_gpu
from gpuroom_core.units import HOUR_S, MINUTE_S
from gpuroom_core.wire.report import (
    MAX_GPUS,
    MAX_JOB_HOURS,
    NO_JOB_BYTES,
    PEAK_WINDOW_S,
    REPORT_EVERY_S,
    Allocation,
    Ending,
    Gpu,
    JobExit,
    JobGpu,
    JobHour,
    JobOnNode,
    Process,
    Reading,
)

# A shorter pause is a part of the work, such as loading the next batch or saving a checkpoint.
PAUSE_S = MINUTE_S
# Without process lists, a smaller use can be the driver's own reserve, which old drivers count as used.
_RESERVE_RATIO = 0.015
# A young job is reported more often, so that `gpuroom job` soon has its figures.
_REPORT_AGE_RATIO = 0.1


class _Use(NamedTuple):
    """A job's use of a GPU at one reading."""

    holds: bool
    used_bytes: int | None
    peak_bytes: int | None
    works: bool | None
    utilization_ratio: float | None


class JobTrack(Struct):
    record: JobOnNode
    idle_s: dict[str, float] = {}  # by UUID: how long the job has been seen to do no work, since it last did
    worked: list[str] = []  # the UUIDs on which it may have done work
    sent_at: float | None = None

    @staticmethod
    def start(sample: JobSample, now: float) -> "JobTrack":
        now = min(now, sample.ended_at or now)
        started_at = min(now, sample.started_at or now)
        digest = hashlib.blake2b(f"{sample.job.key}/{now}".encode(), digest_size=8).hexdigest()
        # A job that began long before it was first seen is counted from now, like the usage of processes.
        return JobTrack(JobOnNode(digest, sample.job, started_at, started_at if now - started_at < MINUTE_S else now))

    def count(
        self, sample: JobSample, now: float, reading: Reading, max_step_s: float, sharers: Mapping[str, int]
    ) -> None:
        """`sharers` is the number of jobs that have each GPU. They split its time evenly, so that hours add up."""
        record, at = self.record, min(now, sample.ended_at or now)
        known = {name: value for name, value in structs.asdict(sample.job).items() if value is not None}
        record.job, record.exporter = structs.replace(record.job, **known), reading.exporter
        record.started_at = min(record.started_at, sample.started_at or now)
        step_s, hour = max(0.0, at - record.seen_at), self._hour(at)
        seen_s = step_s if step_s <= max_step_s else 0.0
        for gpu in reading.gpus:
            if not has_gpu(sample, gpu) or (totals := self._totals(gpu)) is None:
                continue
            own, jobs = _own_processes(sample, gpu), sharers[gpu.device.uuid]
            totals.given |= gpu.device.uuid in sample.uuids
            totals.shared |= jobs > 1 or len(own) < sum(process.is_job for process in gpu.processes or ())
            share = share_of_gpu(gpu.device, reading.gpus) / jobs
            self._count_allocated(at, step_s, share)
            if gpu.used_bytes is not None and sample.ended_at is None:
                self._count_use(totals, hour, _measure(gpu, own, at - record.started_at, jobs), seen_s, share)
        record.seen_at = max(record.seen_at, at)

    def observe_ending(self, ending: Ending) -> None:
        """A process can reach its peak and end between two readings."""
        if (totals := self._totals(Gpu(ending.device))) is not None:
            totals.opened = True
            totals.peak_bytes = _highest(totals.peak_bytes, ending.process.peak_bytes)

    def may_be_hidden(self, gpus: list[Gpu]) -> bool:
        """A job that is known only from its processes has not ended just because the driver gives no list."""
        uuids = {totals.device.uuid for totals in self.record.gpus}
        known_by_scheduler = any(totals.given for totals in self.record.gpus)
        return not known_by_scheduler and any(gpu.processes is None for gpu in gpus if gpu.device.uuid in uuids)

    def allocation(self, gpu: Gpu) -> Allocation | None:
        for totals in self.record.gpus:
            if totals.given and totals.device.uuid == gpu.device.uuid:
                return Allocation(self.record.job, round(self.idle_s.get(gpu.device.uuid, 0.0), 1), totals.opened)
        return None

    def is_due(self, now: float) -> bool:
        every_s = min(MINUTE_S, max(REPORT_EVERY_S - 1, _REPORT_AGE_RATIO * (now - self.record.started_at)))
        return self.sent_at is None or now - self.sent_at >= every_s

    def take(self, now: float) -> JobOnNode:
        """A copy, because the report is sent by another thread."""
        record, self.sent_at = self.record, now
        gpus, hours = [structs.replace(each) for each in record.gpus], [structs.replace(each) for each in record.hours]
        record.hours = record.hours[-1:]
        return structs.replace(record, gpus=gpus, hours=hours)

    def end(self, exit: JobExit | None = None) -> JobOnNode:
        return structs.replace(self.record, ended=True, exit=exit)

    def _totals(self, gpu: Gpu) -> JobGpu | None:
        found = next((each for each in self.record.gpus if each.device.uuid == gpu.device.uuid), None)
        if found is None and len(self.record.gpus) < MAX_GPUS:
            self.record.gpus.append(found := JobGpu(gpu.device))
        return found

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

    def _count_use(self, totals: JobGpu, hour: JobHour, use: _Use, step_s: float, share: float) -> None:
        uuid, byte_s = totals.device.uuid, (use.used_bytes or 0) * step_s
        totals.opened |= use.holds
        totals.peak_bytes = _highest(totals.peak_bytes, use.peak_bytes)
        totals.seen_s += step_s
        hour.gpu_s += step_s * share * use.holds
        hour.held_byte_s += byte_s
        if use.utilization_ratio is not None:
            totals.measured_s += step_s
            totals.busy_s += step_s * use.utilization_ratio
            hour.measured_s += step_s * share
            hour.busy_s += step_s * share * use.utilization_ratio
        self.idle_s[uuid] = self.idle_s.get(uuid, 0.0) + step_s if use.works is False else 0.0
        if use.works is None:
            return
        if use.works and uuid not in self.worked:
            self.worked.append(uuid)
        if use.holds and uuid in self.worked and self.idle_s[uuid] < PAUSE_S:
            totals.used_s += step_s
            hour.used_s += step_s * share
            hour.busy_byte_s += byte_s
        else:
            totals.idle_s += step_s
            hour.idle_s += step_s * share
            hour.idle_byte_s += byte_s


def has_gpu(sample: JobSample, gpu: Gpu) -> bool:
    # A MIG parent lists its instances' processes again.
    return not gpu.device.partitioned and (gpu.device.uuid in sample.uuids or bool(_own_processes(sample, gpu)))


def _own_processes(sample: JobSample, gpu: Gpu) -> list[Process]:
    """On a GPU that the job was given, a process of no job counts too: it can be the job's container or login."""
    keys = {sample.job.key, None} if gpu.device.uuid in sample.uuids else {sample.job.key}
    jobs = ((process, scheduled_job(process.identity)) for process in gpu.processes or () if process.is_job)
    return [process for process, job in jobs if (job and job.key) in keys]


def _measure(gpu: Gpu, own: list[Process], age_s: float, sharers: int) -> _Use:
    ratio = gpu.vitals.utilization_ratio if gpu.vitals else None
    alone = len(own) == sum(process.is_job for process in gpu.processes or ())
    reserve_bytes = 0 if gpu.processes is not None else _RESERVE_RATIO * (gpu.device.total_bytes or 0)
    if not (own or (alone and (ratio or (gpu.unlisted_bytes or 0) > max(NO_JOB_BYTES, reserve_bytes)))):
        return _Use(False, 0, 0, False, 0.0)
    works = None if ratio is None or (ratio and not alone) else bool(ratio)
    idle_s = [process.idle_s for process in own if process.idle_s is not None]
    if 0 in idle_s or (len(idle_s) == len(own) and not alone):
        works = 0 in idle_s
    ratio = 0.0 if works is False else ratio
    if sizes := [process.used_bytes for process in own if process.used_bytes is not None]:
        # Each process may have had its peak at another time, so their sum is an upper bound.
        peak_bytes = sum(process.peak_bytes or 0 for process in own)
        return _Use(True, sum(sizes), min(peak_bytes, gpu.device.total_bytes or peak_bytes), works, ratio)
    if sharers > 1 or not alone:
        return _Use(True, None, None, works, ratio)
    # The GPU's own figures are the job's. But in the job's first minute, the recent peak can be an earlier job's.
    return _Use(True, gpu.used_bytes, gpu.peak_bytes if age_s > PEAK_WINDOW_S else gpu.used_bytes, works, ratio)


def _highest(one: int | None, other: int | None) -> int | None:
    return other if one is None else one if other is None else max(one, other)
