"""Rules for GPUs and drivers that have failed."""

from collections.abc import Iterator

from gpuroom_core.alerts.facts import HardwareFault
from gpuroom_core.alerts.finding import Finding, RuleInput, gpu_finding, new_finding
from gpuroom_core.wire.report import Gpu

# A GPU that fails on and off should be one alert, not many.
_LINGER_S = 10.0


def gpu_unhealthy(inputs: RuleInput, gpu: Gpu) -> Iterator[Finding]:
    if gpu.fault:
        facts = HardwareFault(gpu.fault, bool(inputs.reading.exporter), gpu.device.vendor)
        yield gpu_finding(gpu, None, "gpu_unhealthy", "critical", facts, linger_s=_LINGER_S, concerns_all=True)


def driver_unhealthy(inputs: RuleInput) -> Iterator[Finding]:
    """For a node whose driver failed before it listed any GPU, or whose exporter fails. This alert has no GPU."""
    reading = inputs.reading
    if reading.driver_fault and (reading.exporter or not reading.gpus):
        facts = HardwareFault(reading.driver_fault, bool(reading.exporter))
        yield new_finding("gpu_unhealthy", "warning" if reading.exporter else "critical", facts)
