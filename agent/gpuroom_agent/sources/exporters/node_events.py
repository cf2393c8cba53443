"""Turn one view of a node's GPUs after another into the tracker's events."""

from collections.abc import Sequence

from msgspec import Struct, structs

from gpuroom_agent.sources.exporters.exported_gpu import ExportedGpu, with_mig_parents
from gpuroom_agent.sources.exporters.metrics import Quantity
from gpuroom_core.tracking.events import (
    DeviceList,
    DeviceUnreadable,
    Event,
    JobChange,
    JobList,
    JobSample,
    MemorySample,
    VitalsSample,
)
from gpuroom_core.units import GIB, MINUTE_S
from gpuroom_core.wire.faults import Fault
from gpuroom_core.wire.report import MAX_GPUS, MAX_JOBS, Device, ScheduledJob

# Less can be the reserve of an old driver, which counts it as used.
HELD_BYTES = GIB
# dcgm-exporter collects its figures every 30 s by default, but it looks up the pods at each request.
_CACHE_S = 35.0
# A job's label disappears while the exporter cannot ask the kubelet. A job that has really ended frees its memory.
MISSING_LABEL_S = 15 * MINUTE_S


class _Known(Struct):
    device: Device
    figures: dict[Quantity, float] = {}
    other_size_since: float | None = None
    jobs: list[ScheduledJob] = []
    jobs_seen_at: float = 0.0
    last_keys: frozenset[str] = frozenset()  # of the latest jobs that it had


class NodeEvents:
    def __init__(self, nameless_job: ScheduledJob | None = None) -> None:
        """`nameless_job` is listed for each GPU that holds memory and has no job label."""
        self._nameless_jobs = [nameless_job] if nameless_job else []
        self._known: dict[str, _Known] = {}
        self._listed: object = None
        self._jobs: list[JobSample] | None = None

    def events(self, at: float, exported: Sequence[ExportedGpu], driver_version: str | None = None) -> list[Event]:
        gpus = with_mig_parents(exported)[:MAX_GPUS]
        known = [self._with_size(at, gpu) for gpu in gpus]
        devices, events = [each.device for each in known], list[Event]()
        if self._listed != (devices, driver_version):
            self._listed, self._known = (devices, driver_version), {each.device.uuid: each for each in known}
            events.append(DeviceList(at, devices, [None] * len(devices), driver_version))
        for position, (gpu, each) in enumerate(zip(gpus, known, strict=True)):
            if _follow_jobs(at, gpu, each):
                events.append(JobChange(position))
            each.figures, used_bytes, total_bytes = gpu.figures, gpu.figures.get("used_bytes"), each.device.total_bytes
            if gpu.figures.get("is_healthy") == 0:
                events.append(DeviceUnreadable(position, Fault("exported_unhealthy")))
            elif used_bytes is None or not total_bytes or used_bytes > total_bytes:
                events.append(DeviceUnreadable(position, None))
            else:
                events += MemorySample(at, position, int(used_bytes)), VitalsSample(at, position, gpu.vitals())
        if (jobs := _job_samples(known, self._nameless_jobs)) != self._jobs:
            self._jobs = jobs
            events.append(JobList(jobs))
        return events

    def _with_size(self, at: float, gpu: ExportedGpu) -> _Known:
        """A size that is the sum of used and free varies, because they are rounded and read one after the other."""
        device = gpu.identity.device
        known = self._known.get(device.uuid) or _Known(device)
        old = known.device
        total_bytes, reserved_bytes = old.total_bytes, old.reserved_bytes
        if sizes := gpu.sizes_bytes():
            usable_bytes = old.usable_bytes or 0
            is_same = abs(sizes[0] - (sizes[1] or 0) - usable_bytes) <= usable_bytes // 100
            known.other_size_since = None if is_same else known.other_size_since or at
            has_lasted = at - (known.other_size_since or at) > 2 * _CACHE_S
            if has_lasted or not usable_bytes or gpu.figures.get("used_bytes", 0) > usable_bytes:
                total_bytes, reserved_bytes = sizes
        known.device = structs.replace(device, total_bytes=total_bytes, reserved_bytes=reserved_bytes)
        return known


def _follow_jobs(at: float, gpu: ExportedGpu, known: _Known) -> bool:
    """Returns whether other jobs have replaced all those that the GPU had."""
    if gpu.jobs == known.jobs:
        known.jobs_seen_at = at
        return False
    if known.jobs and gpu.figures.get("used_bytes", 0) >= HELD_BYTES:
        age_s = at - known.jobs_seen_at
        if (not gpu.jobs and age_s <= MISSING_LABEL_S) or (gpu.figures == known.figures and age_s <= _CACHE_S):
            return False
    known.jobs, known.jobs_seen_at = gpu.jobs, at
    if not gpu.jobs:
        return False
    before, known.last_keys = known.last_keys, frozenset(job.key for job in gpu.jobs)
    return bool(before) and before.isdisjoint(known.last_keys)


def _job_samples(gpus: Sequence[_Known], nameless_jobs: list[ScheduledJob]) -> list[JobSample]:
    samples: dict[str, JobSample] = {}
    for gpu in gpus:
        for job in gpu.jobs or (nameless_jobs if gpu.figures.get("used_bytes", 0) >= HELD_BYTES else ()):
            uuids = samples.setdefault(job.key, JobSample(job, [])).uuids
            if gpu.device.uuid not in uuids:
                uuids.append(gpu.device.uuid)
    return list(samples.values())[:MAX_JOBS]
