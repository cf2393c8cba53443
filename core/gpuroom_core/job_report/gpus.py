"""The figures of a job's GPUs."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from gpuroom_core.tracking.gpu_use import PAUSE_S
from gpuroom_core.wire.job_report import JobGpuView, JobReport
from gpuroom_core.wire.report import JobGpu

CURVE_STEPS = 40
PARTLY_WATCHED = "gpuroom has watched it for only a part of its time. It may have used more, so there is no advice."
# To say that a job never did something, gpuroom must have watched the GPU for nearly all of the job's time.
WATCHED_RATIO, _UNWATCHED_S = 0.9, 10.0


def gpu_view(node: str, parts: Sequence[JobGpu], duration_s: float) -> JobGpuView:
    """`parts` are one GPU's totals, from one or more records of the job."""
    device, times_s = parts[0].device, ((p.seen_s, p.used_s, p.idle_s, p.measured_s, p.busy_s) for p in parts)
    seen_s, used_s, idle_s, measured_s, busy_s = map(sum, zip(*times_s, strict=True))
    enough_s = max(1.0, min(duration_s * WATCHED_RATIO, duration_s - _UNWATCHED_S))
    opened = True if any(part.opened for part in parts) else False if seen_s >= enough_s else None
    # Utilisation is read every few seconds, so a short job can work between two readings.
    never_worked = opened is False or idle_s >= max(enough_s, PAUSE_S)
    return JobGpuView(
        node=node,
        label=device.label,
        uuid=device.known_uuid,
        name=device.name,
        total_bytes=device.total_bytes,
        is_mig_instance=device.mig_index is not None,
        given=any(part.given for part in parts),
        shared=any(part.shared for part in parts),
        watched=seen_s >= enough_s,
        opened=opened,
        worked=True if used_s else False if never_worked else None,
        peak_bytes=max((part.peak_bytes for part in parts if part.peak_bytes is not None), default=None),
        utilization_ratio=round(busy_s / measured_s, 3) if measured_s else None,
        idle_seconds=round(idle_s, 1) if used_s or idle_s else None,
    )


def set_gpus(report: JobReport, gpus: Iterable[JobGpuView]) -> None:
    report.gpus = sorted(gpus, key=lambda gpu: (gpu.node, len(gpu.label.partition(":")[0]), gpu.label))
    report.gpu_count, report.unused_gpu_count = len(report.gpus), sum(gpu.worked is False for gpu in report.gpus)
    report.peak_bytes = max((gpu.peak_bytes for gpu in report.gpus if gpu.peak_bytes is not None), default=None)
    report.is_partial = not all(gpu.watched for gpu in report.gpus)
    report.utilization_ratio = mean(gpu.utilization_ratio for gpu in report.gpus)


def set_curves(report: JobReport, ratios: Mapping[tuple[str, str | None], Mapping[float, float]]) -> None:
    """`ratios` has the utilisation of some of the GPUs: by node and UUID, and then by the time of each reading."""
    if report.started_at is None or not report.duration_seconds:
        return
    start, step_s = report.started_at.timestamp(), report.duration_seconds / CURVE_STEPS
    for gpu in report.gpus:
        steps: list[list[float]] = [[] for _ in range(CURVE_STEPS)]
        readings = sorted(ratios.get((gpu.node, gpu.uuid), {}).items())
        # A reading stands for the time until the next one, unless that is an outage.
        usual_s = min((later[0] - earlier[0] for earlier, later in pairwise(readings)), default=0)
        for at, ratio in readings:
            first, last = (int((moment - start) // step_s) for moment in (at, at + usual_s * 0.99))
            for step in steps[max(0, first) : max(0, last + 1)]:
                step.append(0.0 if gpu.opened is False else ratio)
        gpu.utilization = [mean(step) for step in steps] if any(steps) else []
    curves = [gpu.utilization for gpu in report.gpus if gpu.utilization]
    report.utilization = [mean(step) for step in zip(*curves, strict=True)]


def mean(ratios: Iterable[float | None]) -> float | None:
    known = [ratio for ratio in ratios if ratio is not None]
    return round(sum(known) / len(known), 3) if known else None
