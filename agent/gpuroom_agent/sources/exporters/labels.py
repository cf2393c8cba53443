"""What the labels of a series say: its node, its GPU and its job."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from gpuroom_agent.sources.exporters.metrics import AMD
from gpuroom_core.text import printable
from gpuroom_core.wire.report import MAX_NAME_CHARS, UNKNOWN_UUID, Device, ScheduledJob

Labels = Mapping[str, str]

_HOST_LABELS = ("Hostname", "hostname")
_NODE_LABELS = ("node", "kubernetes_node", "nodename", "node_name")  # from Kubernetes' service discovery
_POD_LABELS = (("exported_pod", "exported_namespace"), ("pod", "namespace"), ("pod_name", "pod_namespace"))
_OWN_LABELS = (
    *_HOST_LABELS,
    *("gpu", "UUID", "uuid", "modelName", "GPU_I_ID", "GPU_I_PROFILE", "hpc_job"),
    *("gpu_id", "serial_number", "card_series", "card_model", "gpu_compute_partition_type"),
    *("job_id", "job_user", "job_account"),
)
# All that `node_of`, `gpu_of` and `job_of` need. A query drops the other labels, so that their changes do not matter.
NEEDED_LABELS = (
    *_OWN_LABELS,
    *(f"exported_{name}" for name in _OWN_LABELS),
    *_NODE_LABELS,
    *(name for pair in _POD_LABELS for name in pair),
    "instance",
    "simulated",
)
_EXPORTER_POD = re.compile(r"dcgm-?exporter|metrics-exporter")
_CONTAINER_ID = re.compile(r"[0-9a-f]{12}")
_MAX_PART_CHARS = 100  # A GPU's key is made of two labels, and must fit into a name.


class GpuIdentity(NamedTuple):
    device: Device  # with no sizes
    card_uuid: str  # of its parent, if it is a MIG instance


def node_of(labels: Labels) -> str | None:
    """The exporter's own name for its host, unless that is only the name of its pod or container."""
    host = _first(labels, *_HOST_LABELS)
    if host and not names_container(host):
        return host
    address = re.sub(r":\d+$", "", labels.get("instance", "")).strip("[]")
    return _first(labels, *_NODE_LABELS) or _name(address) or host


def names_container(host: str) -> bool:
    """Such a name changes whenever the exporter is deployed again."""
    return bool(_EXPORTER_POD.search(host) or _CONTAINER_ID.fullmatch(host))


def driver_version_of(labels: Labels) -> str | None:
    return _first(labels, "DCGM_FI_DRIVER_VERSION", "driver_version")


def is_simulated(labels: Labels) -> bool:
    """gpuroom's own /metrics/dcgm marks simulated GPUs in this way."""
    return labels.get("simulated") == "true"


def gpu_of(exporter: str, labels: Labels, node: str) -> GpuIdentity | None:
    """None if the series is about something else, such as an NVLink switch."""
    index = _number(_first(labels, "gpu_id" if exporter == AMD else "gpu"))
    if index is None:
        return None
    return _amd_gpu(labels, index, node) if exporter == AMD else _nvidia_gpu(labels, index, node)


def job_of(labels: Labels, exporter_pods: Collection[str] = ()) -> ScheduledJob | None:
    """Service discovery adds the exporter's own pod as `pod`, and renames the job's pod to `exported_pod`."""
    pod = namespace = None
    for pod_label, namespace_label in _POD_LABELS:
        name = _name(labels.get(pod_label))
        if name and name not in exporter_pods and not _EXPORTER_POD.search(name):
            pod, namespace = name, _name(labels.get(namespace_label) or labels.get("namespace"))
            break
    slurm_job = _first(labels, "hpc_job", "job_id")
    if not (pod or slurm_job):
        return None
    account, user = _first(labels, "job_account"), _first(labels, "job_user")
    return ScheduledJob(slurm_job, account=account, namespace=namespace, pod=pod, user=user)


def exporter_pod_of(labels: Labels) -> str | None:
    return labels.get("pod") if labels.get("exported_pod") else None


def _nvidia_gpu(labels: Labels, index: int, node: str) -> GpuIdentity:
    uuid = (_first(labels, "UUID", "uuid") or f"{UNKNOWN_UUID}{index}@{node}")[: 2 * _MAX_PART_CHARS]
    device = Device(uuid, index, _first(labels, "modelName"), pci_bus_id=_first(labels, "pci_bus_id"))
    # A MIG instance has its parent's `gpu` and `UUID`. Its own UUID is not exported.
    if (instance_id := _number(_first(labels, "GPU_I_ID"))) is not None:
        profile = (_first(labels, "GPU_I_PROFILE") or "instance")[:20]
        device.uuid, device.mig_index, device.gpu_instance_id = f"{uuid}-gi{instance_id}-{profile}", *[instance_id] * 2
        device.name = f"{(device.name or 'NVIDIA')[: 2 * _MAX_PART_CHARS]} MIG {profile}"
    return GpuIdentity(device, uuid)


def _amd_gpu(labels: Labels, index: int, node: str) -> GpuIdentity:
    """`gpu_uuid` is an optional label, so the key is made of labels that are always there."""
    serial = _first(labels, "serial_number") or ""
    # A virtual machine can show a placeholder such as "N/A" or "0000". The partitions of a card share its number.
    card = serial if len(set(serial.lower().removeprefix("0x"))) > 1 and len(serial) > 4 else node
    mode = (_first(labels, "gpu_compute_partition_type") or "none").upper()[:20]
    partition = None if mode in ("SPX", "NONE", "NA", "N/A") else mode
    model = (_first(labels, "card_series", "card_model") or "GPU")[:_MAX_PART_CHARS]
    name = ("" if "AMD" in model else "AMD ") + model + (f" {partition} partition" if partition else "")
    uuid = f"AMD-{card[: 2 * _MAX_PART_CHARS]}-{index}" + (f"-{partition}" if partition else "")
    return GpuIdentity(Device(uuid, index, name, vendor="AMD", partition=partition), uuid)


def _first(labels: Labels, *names: str) -> str | None:
    """If a target has a label of the same name, Prometheus puts `exported_` before the exporter's label."""
    for name in names:
        if value := _name(labels.get(f"exported_{name}") or labels.get(name)):
            return value
    return None


def _name(value: str | None) -> str | None:
    return printable(value.strip(), MAX_NAME_CHARS) or None if value else None


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,6}", text) else None
