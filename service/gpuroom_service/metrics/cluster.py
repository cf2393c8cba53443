"""The series of /metrics."""

from collections import Counter
from collections.abc import Iterable

from gpuroom_core.alerts.near_oom import soonest_oom_s
from gpuroom_core.placement.room import GpuCapacity
from gpuroom_service.cluster.queries import has_name_conflict
from gpuroom_service.metrics.allocations import add_allocations, job_labels
from gpuroom_service.metrics.exposition import Gauges, TextPieces, label_text
from gpuroom_service.store.nodes import Node

HELPS = {
    "gpu_memory_total_bytes": "Memory of the GPU.",
    "gpu_memory_used_bytes": "Memory in use, without the driver's reserve.",
    "gpu_memory_free_bytes": "Memory free at this instant.",
    "gpu_memory_reserved_bytes": "Memory that the driver keeps.",
    "gpu_memory_peak_bytes": "Highest use in the last 60 seconds.",
    "gpu_memory_room_bytes": "Memory that a new job can count on.",
    "gpu_memory_claimed_bytes": "Size of the claims on the GPU, whether or not their jobs have allocated yet.",
    "gpu_memory_unlisted_bytes": "Memory in use that no listed process explains.",
    "gpu_utilization_ratio": "Share of the time that a kernel ran.",
    "gpu_temperature_celsius": "Temperature of the GPU.",
    "gpu_power_watts": "Power draw.",
    "gpu_healthy": "1 if the GPU works.",
    "gpu_oom_eta_seconds": "Time until a steady rise fills the GPU; absent if there is none.",
    "gpu_info": "Always 1; the labels describe the GPU.",
    "process_memory_bytes": "Memory held by one process, for the largest processes of each GPU.",
    "user_memory_bytes": "Memory held by one user on one node.",
    "gpu_allocation_idle_seconds": "For each Slurm job or pod that has the GPU: how long it has done no work there.",
    "group_allocated_gpus": "GPUs that the jobs of one account or namespace have on one node.",
    "group_idle_gpus": "Those of the allocated GPUs on which the job has done no work for a minute or more.",
    "group_memory_bytes": "Memory in use on those GPUs.",
    "node_up": "1 if the node reports.",
    "node_simulated": "1 if the node's figures are simulated.",
    "node_name_conflict": "1 if a second agent tries to report under this name.",
    "node_clock_error_seconds": "The node's clock less the server's.",
    "node_sample_interval_seconds": "Time between two readings of memory.",
    "node_dropped_reports": "Reports that the agent has given up since the node booted.",
    "alert": "1 for each alert that fires.",
}


def render_cluster(nodes: Iterable[Node], now: float, processes_per_gpu: int) -> TextPieces:
    gauges = Gauges("gpuroom_", HELPS)
    for node in nodes:
        state, node_labels = node.state, label_text(node=node.name)
        gauges.add(node_labels, node_up=int(node.is_up(now)), node_simulated=int(state.simulated))
        for alert in state.alerts.values():
            finding = alert.finding
            alert_labels = label_text(
                kind=finding.kind,
                severity=finding.severity,
                gpu=finding.gpu_label,
                uuid=finding.uuid,
                user=finding.user,
                pid=finding.pid,
                **(job_labels(finding.job) if finding.job else {}),
            )
            gauges.add(f"{node_labels},{alert_labels}", alert=1)
        if not node.is_up(now):
            continue
        gauges.add(
            node_labels,
            node_name_conflict=int(has_name_conflict(node, now)),
            node_clock_error_seconds=state.reading.clock_error_s,
            node_sample_interval_seconds=state.reading.sample_every_s,
            node_dropped_reports=state.reading.dropped_reports,
        )
        by_user: Counter[str | None] = Counter()
        for capacity in node.capacity(now).gpus:
            device = capacity.gpu.device
            labels = f"{node_labels},{label_text(gpu=device.label, uuid=device.known_uuid)}"
            _add_gpu(gauges, labels, node, capacity)
            _add_processes(gauges, labels, capacity, processes_per_gpu, by_user)
        for user, used_bytes in by_user.items():
            gauges.add(f"{node_labels},{label_text(user=user)}" if user else node_labels, user_memory_bytes=used_bytes)
        add_allocations(gauges, node_labels, state.reading.gpus)
    return gauges.render()


def _add_gpu(gauges: Gauges, labels: str, node: Node, capacity: GpuCapacity) -> None:
    gpu, device, vitals = capacity.gpu, capacity.gpu.device, capacity.gpu.vitals
    known = gpu.used_bytes is not None and device.usable_bytes is not None
    gauges.add(
        labels,
        gpu_memory_total_bytes=device.total_bytes,
        gpu_memory_used_bytes=gpu.used_bytes,
        gpu_memory_free_bytes=max(0, (device.usable_bytes or 0) - (gpu.used_bytes or 0)) if known else None,
        gpu_memory_reserved_bytes=device.reserved_bytes,
        gpu_memory_peak_bytes=gpu.peak_bytes,
        gpu_memory_room_bytes=capacity.room_bytes,
        gpu_memory_claimed_bytes=capacity.claimed_bytes,
        gpu_memory_unlisted_bytes=gpu.unlisted_bytes,
        gpu_utilization_ratio=vitals.utilization_ratio if vitals else None,
        gpu_temperature_celsius=vitals.temperature_celsius if vitals else None,
        gpu_power_watts=vitals.power_watts if vitals else None,
        gpu_healthy=int(not gpu.fault),
        gpu_oom_eta_seconds=soonest_oom_s(gpu),
    )
    details = label_text(
        name=device.name,
        driver_version=node.state.reading.driver_version,
        mig="parent" if device.partitioned else "none" if device.mig_index is None else "instance",
        simulated=str(node.state.simulated).lower(),
    )
    gauges.add(f"{labels},{details}", gpu_info=1)


def _add_processes(
    gauges: Gauges, labels: str, capacity: GpuCapacity, max_series: int, by_user: Counter[str | None]
) -> None:
    # A MIG parent lists its instances' processes again.
    listed = () if capacity.gpu.device.partitioned else capacity.gpu.processes or ()
    sized = {process.identity.pid: process for process in listed if process.used_bytes is not None}
    for rank, process in enumerate(sorted(sized.values(), key=lambda process: -(process.used_bytes or 0))):
        identity = process.identity
        by_user[identity.user] += process.used_bytes or 0
        if rank < max_series:
            details = label_text(
                pid=identity.pid,
                user=identity.user,
                name=identity.name,
                namespace=identity.namespace,
                pod=identity.pod,
                slurm_job=identity.slurm_job,
            )
            gauges.add(f"{labels},{details}", process_memory_bytes=process.used_bytes)
