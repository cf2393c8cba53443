"""Rules for GPUs, drivers and nodes that have failed."""

from collections.abc import Iterator

from gpuroom_core.alerts.finding import Finding, RuleInput, gpu_finding
from gpuroom_core.units import format_duration
from gpuroom_core.wire.report import Gpu

# A GPU that fails on and off should be one alert, not many.
_LINGER_S = 10.0


def gpu_unhealthy(inputs: RuleInput, gpu: Gpu) -> Iterator[Finding]:
    if gpu.fault:
        summary = f"{inputs.place(gpu)} is unhealthy: {gpu.fault}."
        action = "No job is sent there. Run `gpuroom doctor` on that node; `gpuroom drain --release` allows a reset."
        yield gpu_finding(
            gpu, None, "gpu_unhealthy", "critical", summary, action, linger_s=_LINGER_S, concerns_all=True
        )


def driver_unhealthy(inputs: RuleInput) -> Iterator[Finding]:
    """For a node whose driver failed before it listed any GPU. This alert has no GPU."""
    if inputs.reading.driver_fault and not inputs.reading.gpus:
        summary = f"No GPU of {inputs.node} can be read: {inputs.reading.driver_fault}."
        yield Finding("gpu_unhealthy", "critical", summary, "Run `gpuroom doctor` on that node.")


def node_down(node: str, silent_s: float, users: tuple[str, ...]) -> Finding:
    summary = f"{node} has sent no report for {format_duration(silent_s)}."
    action = "Check the machine and its gpuroom agent. If it is gone for good, run `gpuroom forget` with its name."
    return Finding("node_down", "critical", summary, action, users=users)
