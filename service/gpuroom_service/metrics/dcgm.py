"""The same readings with dcgm-exporter's names and units, for existing dashboards."""

from collections.abc import Iterable

from gpuroom_core.units import MIB
from gpuroom_core.wire.report import Gpu, Vitals
from gpuroom_service.metrics.exposition import Gauges, TextPieces, label_text
from gpuroom_service.store.nodes import Node

HELPS = {
    "FB_USED": "Memory in use, in MiB.",
    "FB_FREE": "Free memory, in MiB.",
    "FB_RESERVED": "Memory that the driver keeps, in MiB.",
    "GPU_UTIL": "Utilisation, in percent.",
    "MEM_COPY_UTIL": "Share of the time that memory was read or written, in percent.",
    "GPU_TEMP": "Temperature, in degrees Celsius.",
    "POWER_USAGE": "Power draw, in watts.",
    "SM_CLOCK": "Clock of the multiprocessors, in MHz.",
    "MEM_CLOCK": "Clock of the memory, in MHz.",
    "XID_ERRORS": "The last Xid, if there was one in the last day.",
}


def render_dcgm(nodes: Iterable[Node], now: float, *, with_pods: bool) -> TextPieces:
    gauges = Gauges("DCGM_FI_DEV_", HELPS)
    for node in nodes:
        # Skip MIG instances: the parent's figures include them, and the dashboards have only a `gpu` label.
        # Skip AMD cards too, which the dashboards would count as NVIDIA's.
        for gpu in node.state.reading.gpus if node.is_up(now) else ():
            if gpu.device.mig_index is None and not gpu.device.vendor:
                _add_gpu(gauges, node, gpu, _pod_labels(node, gpu) if with_pods else {})
    return gauges.render()


def _pod_labels(node: Node, gpu: Gpu) -> dict[str, str | None]:
    """Only if one pod has the GPU to itself, because the figures are those of the whole GPU.

    A series for each of several pods would count the GPU several times in every sum.
    """
    parts = [gpu]
    if gpu.device.partitioned:  # The driver may list the processes only on the MIG instances.
        parts = [each for each in node.state.reading.gpus if each.device.index == gpu.device.index]
    processes = (process for part in parts for process in part.processes or ())
    jobs = [process.identity for process in processes if process.identity.pod or process.is_job]
    if node.state.reading.exporter:
        pods = {(each.job.namespace, each.job.pod) for part in parts for each in part.allocations}
        return dict(zip(("namespace", "pod"), pods.pop(), strict=True)) if len(pods) == 1 else {}
    if len({(job.namespace, job.pod) for job in jobs}) != 1:
        return {}
    container = jobs[0].pod_container if len({job.pod_container for job in jobs}) == 1 else None
    return {"namespace": jobs[0].namespace, "pod": jobs[0].pod, "container": container}


def _add_gpu(gauges: Gauges, node: Node, gpu: Gpu, pod_labels: dict[str, str | None]) -> None:
    device, vitals = gpu.device, gpu.vitals or Vitals()
    labels = label_text(
        instance=node.name,  # The dashboards identify nodes only by this label. It needs `honor_labels`.
        Hostname=node.name,
        hostname=node.name,
        gpu=device.index,
        UUID=device.known_uuid,
        pci_bus_id=device.pci_bus_id,
        # An older agent sends no minor number. The label then keeps the value that it has always had.
        device=f"nvidia{device.index if device.minor_number is None else device.minor_number}",
        modelName=device.name,
        DCGM_FI_DRIVER_VERSION=node.state.reading.driver_version,
        simulated="true" if node.state.simulated else None,
        **pod_labels,
    )
    free_bytes = None if gpu.used_bytes is None or device.usable_bytes is None else device.usable_bytes - gpu.used_bytes
    gauges.add(
        labels,
        FB_USED=_scaled(gpu.used_bytes, 1 / MIB),
        FB_FREE=_scaled(free_bytes, 1 / MIB),
        FB_RESERVED=_scaled(device.reserved_bytes, 1 / MIB),
        GPU_UTIL=_scaled(vitals.utilization_ratio, 100),
        MEM_COPY_UTIL=_scaled(vitals.memory_utilization_ratio, 100),
        GPU_TEMP=vitals.temperature_celsius,
        POWER_USAGE=vitals.power_watts,
        SM_CLOCK=vitals.sm_clock_mhz,
        MEM_CLOCK=vitals.memory_clock_mhz,
        XID_ERRORS=gpu.xids[-1].code if gpu.xids else None,
    )


def _scaled(value: float | None, factor: float) -> int | None:
    return None if value is None else round(value * factor)
