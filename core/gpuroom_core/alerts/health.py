"""Rules for GPUs, drivers and nodes that have failed."""

from collections.abc import Iterator

from gpuroom_core.alerts.finding import Finding, RuleInput, alert_key, gpu_finding
from gpuroom_core.units import format_duration
from gpuroom_core.wire.report import Gpu

# A GPU that fails on and off should be one alert, not many.
_LINGER_S = 10.0


def gpu_unhealthy(inputs: RuleInput, gpu: Gpu) -> Iterator[Finding]:
    if gpu.fault:
        summary = f"{inputs.place(gpu)} is unhealthy: {gpu.fault}."
        action = "No job is sent there. Run `gpuroom doctor` on that node; `gpuroom drain --release` allows a reset."
        if inputs.reading.exporter:
            tool = "amd-smi" if gpu.device.vendor == "AMD" else "nvidia-smi"
            action = f"No job is sent there. Run `{tool}` on that node, and read the log of its exporter."
        yield gpu_finding(
            gpu, None, "gpu_unhealthy", "critical", summary, action, linger_s=_LINGER_S, concerns_all=True
        )
    elif inputs.reading.exporter and gpu.used_bytes is None:
        # An exporter that has gone silent does not show that the GPU has recovered.
        firing = inputs.firing.get(alert_key("gpu_unhealthy", gpu.device.uuid))
        if firing:
            yield firing.finding


def driver_unhealthy(inputs: RuleInput) -> Iterator[Finding]:
    """For a node whose driver failed before it listed any GPU, or whose exporter fails. This alert has no GPU."""
    reading = inputs.reading
    if not reading.driver_fault:
        return
    summary = f"No GPU of {inputs.node} can be read: {reading.driver_fault}."
    if reading.exporter:
        action = "The GPUs may be fine. No job is sent there until the exporter works again."
        yield Finding("gpu_unhealthy", "warning", summary, action)
    elif not reading.gpus:
        yield Finding("gpu_unhealthy", "critical", summary, "Run `gpuroom doctor` on that node.")


def node_down(node: str, silent_s: float, users: tuple[str, ...]) -> Finding:
    summary = f"{node} has sent no report for {format_duration(silent_s)}."
    action = "Check the machine and its gpuroom agent. If it is gone for good, run `gpuroom forget` with its name."
    return Finding("node_down", "critical", summary, action, users=users)
