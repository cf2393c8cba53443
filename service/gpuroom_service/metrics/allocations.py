"""The series about the GPUs that Slurm jobs and pods have been given."""

from collections import Counter, defaultdict

from gpuroom_core.tracking.gpu_use import PAUSE_S
from gpuroom_core.tracking.usage import share_of_gpu
from gpuroom_core.wire.report import Gpu, ScheduledJob
from gpuroom_service.metrics.exposition import Gauges, label_text


def job_labels(job: ScheduledJob) -> dict[str, str | None]:
    """Prometheus uses the label `job` for its own purpose."""
    return {"account": job.account, "namespace": job.namespace, "job_id": job.id}


def add_allocations(gauges: Gauges, node_labels: str, gpus: list[Gpu]) -> None:
    """The jobs on one GPU have equal parts of it, and a MIG instance counts by its size, as in `gpuroom usage`."""
    groups = defaultdict[str, Counter[str]](Counter)
    for gpu in gpus:
        for allocation in gpu.allocations:
            job, share = allocation.job, share_of_gpu(gpu.device, gpus) / len(gpu.allocations)
            labels = label_text(gpu=gpu.device.label, uuid=gpu.device.known_uuid, user=job.user, **job_labels(job))
            totals: dict[str, float] = {"group_allocated_gpus": share}
            if gpu.used_bytes is not None:
                totals["group_memory_bytes"] = gpu.used_bytes // len(gpu.allocations)
            if gpu.used_bytes is not None and allocation.idle_s is not None:
                gauges.add(f"{node_labels},{labels}", gpu_allocation_idle_seconds=allocation.idle_s)
                totals["group_idle_gpus"] = share * (allocation.idle_s >= PAUSE_S)
            groups[label_text(account=job.account, namespace=job.namespace)].update(totals)
    for labels, sums in groups.items():
        gauges.add(f"{node_labels},{labels}" if labels else node_labels, **sums)
