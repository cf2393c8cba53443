"""Memory that keeps rising and will reach the limit."""

from collections.abc import Iterator

from gpuroom_core.alerts.facts import Leak, holding_of
from gpuroom_core.alerts.finding import Finding, RuleInput, alert_key, gpu_finding
from gpuroom_core.alerts.thresholds import Thresholds
from gpuroom_core.tracking.trend import REACH, within_reach
from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire.report import Gpu, Growth, Process
from gpuroom_core.wire.values import Severity

_LINGER_S = 5 * MINUTE_S
# While an alert fires, its time limits are multiplied by this, so that it does not flap.
_RESOLVE_FACTOR = 3


def leak(inputs: RuleInput, gpu: Gpu) -> Iterator[Finding]:
    for process in gpu.processes or ():
        if process.growth:
            yield from _leak_finding(inputs, gpu, process, process.growth)
    if gpu.unlisted_growth:
        yield from _leak_finding(inputs, gpu, None, gpu.unlisted_growth)


def _leak_finding(inputs: RuleInput, gpu: Gpu, process: Process | None, growth: Growth) -> Iterator[Finding]:
    limits = inputs.policy.thresholds(inputs.node, process.identity.certain_user if process else None)
    firing = inputs.firing.get(alert_key("leak", gpu.device.uuid, process.id if process else None))
    factor = _RESOLVE_FACTOR if firing else 1
    if growth.oom_in_s > limits.leak_horizon_s * factor or not within_reach(growth, REACH * factor):
        return
    age_s = process.age_s if process else gpu.unlisted_age_s
    severity = _severity(gpu, growth, age_s, limits, firing.finding.severity if firing else "info")
    facts = Leak(holding_of(process) if process else None, gpu.unlisted_bytes, gpu.processes is not None, growth)
    linger_s = max(_LINGER_S, growth.seen_s / 4)
    yield gpu_finding(
        gpu, process, "leak", severity, facts, oom_in_s=growth.oom_in_s, linger_s=linger_s, concerns_all=True
    )


def _severity(gpu: Gpu, growth: Growth, age_s: float, limits: Thresholds, before: Severity) -> Severity:
    # Loading a model and then preallocating a memory pool can look like a steady rise. So a job that is starting gets
    # only `info`, unless its memory is rising in the current minute. A detected rise stays valid for a third of its
    # length, so that time is subtracted from the age.
    if age_s - growth.seen_s / 3 <= limits.startup_s:
        return "warning" if gpu.climb_bytes_per_s or before != "info" else "info"
    critical_s = limits.leak_critical_s * (_RESOLVE_FACTOR if before == "critical" else 1)
    return "critical" if growth.oom_in_s <= critical_s else "warning"
