"""A GPU that is nearly full. That is normal for some programs, but risky if memory rises or the GPU is shared."""

from collections.abc import Iterator

from msgspec import structs

from gpuroom_core.alerts.facts import NearOom, WasNearOom, holding_of
from gpuroom_core.alerts.finding import Finding, RuleInput, alert_key, claimed_job, gpu_finding
from gpuroom_core.alerts.planned_sharing import find_outgrowing, is_shared_as_planned
from gpuroom_core.alerts.thresholds import Thresholds
from gpuroom_core.jobs import job_key
from gpuroom_core.tracking.trend import within_reach
from gpuroom_core.units import GIB, MINUTE_S
from gpuroom_core.wire.report import Gpu, Process
from gpuroom_core.wire.values import Severity

# Swings slower than the one-minute peak must not make the alert flap.
LINGER_S = 5 * MINUTE_S
_LARGE_JOB_BYTES = GIB
_NAMED_HOLDERS = 3


def near_oom(inputs: RuleInput, gpu: Gpu) -> Iterator[Finding]:
    usable_bytes = gpu.device.usable_bytes
    if not usable_bytes or gpu.peak_bytes is None or gpu.used_bytes is None:
        return
    if max(gpu.peak_bytes, gpu.used_bytes) < usable_bytes * inputs.policy.lowest_ratio():
        return
    processes_by_peak = sorted(gpu.processes or (), key=lambda process: -(process.peak_bytes or 0))
    largest = _main_process(processes_by_peak, gpu)
    limits = inputs.policy.thresholds(inputs.node, largest.identity.certain_user if largest else None)
    firing = alert_key("near_oom", gpu.device.uuid) in inputs.firing
    # Ignore the part of the GPU's peak that came from a job that has ended.
    possible_bytes = sum(process.peak_bytes or 0 for process in processes_by_peak) + (gpu.unlisted_peak_bytes or 0)
    peak_bytes = max(gpu.used_bytes, min(gpu.peak_bytes, possible_bytes))
    ratio = peak_bytes / usable_bytes
    if ratio < (limits.near_oom_resolve_ratio if firing else limits.near_oom_ratio):
        return
    claims = inputs.claims.get(gpu.device.uuid)
    if claims and is_shared_as_planned(gpu, claims, peak_bytes, limits):
        return

    # Memory that was just allocated is not yet in a process list, and is not yet counted as unlisted.
    unlisted_age_s = gpu.unlisted_age_s if (gpu.unlisted_peak_bytes or 0) > peak_bytes / 4 else 0.0
    age_s = largest.age_s if largest and largest.peak_bytes else unlisted_age_s
    rising = gpu.rise_seen and gpu.flat_s < limits.flat_s and age_s - gpu.flat_s > limits.startup_s
    shared = _count_large_jobs(processes_by_peak, gpu) > 1
    severity = _severity(ratio, limits, risky=rising or shared, settled=gpu.flat_s >= limits.flat_s)

    outgrowing = find_outgrowing(claims, limits) if claims and len(claims.given) > 1 else None
    holders = tuple(map(holding_of, processes_by_peak[:_NAMED_HOLDERS]))
    has_sizes = any(holder.used_bytes is not None for holder in holders)
    names_unlisted = gpu.processes is not None and ((gpu.unlisted_bytes or 0) > _LARGE_JOB_BYTES or not has_sizes)
    facts = NearOom(
        peak_bytes,
        usable_bytes,
        holders,
        unlisted_bytes=gpu.unlisted_bytes if names_unlisted else None,
        outgrowing=claimed_job(outgrowing) if outgrowing else None,
        climb_bytes_per_s=gpu.climb_bytes_per_s,
        is_rising=rising,
        is_shared=shared,
    )
    oom_in_s = _time_left_s(gpu, usable_bytes - peak_bytes)
    yield gpu_finding(
        gpu, largest, "near_oom", severity, facts, oom_in_s=oom_in_s, linger_s=LINGER_S, concerns_all=True
    )


def has_lost_a_holder(finding: Finding, gpu: Gpu | None) -> bool:
    """Whether one of the large jobs that it names has left."""
    if not isinstance(finding.facts, NearOom) or gpu is None or gpu.processes is None:
        return False
    large_ids = {each.process_id for each in finding.facts.holders if (each.used_bytes or 0) > _LARGE_JOB_BYTES}
    return not large_ids <= {process.id for process in gpu.processes}


def after_a_job_left(finding: Finding, gpu: Gpu) -> Finding:
    assert isinstance(finding.facts, NearOom | WasNearOom)
    largest = sorted(gpu.processes or (), key=lambda process: -(process.used_bytes or 0))[:_NAMED_HOLDERS]
    before = finding.facts
    facts = WasNearOom(before.peak_bytes, before.usable_bytes, gpu.used_bytes or 0, tuple(map(holding_of, largest)))
    return structs.replace(finding, facts=facts, oom_in_s=None)


def _main_process(processes_by_peak: list[Process], gpu: Gpu) -> Process | None:
    """The largest process, or None if more memory is unlisted.

    Otherwise a small, old desktop process would give its name and age to the alert for an unlisted job.
    """
    if not processes_by_peak or processes_by_peak[0].peak_bytes is None:
        return processes_by_peak[0] if len(processes_by_peak) == 1 else None
    unexplained_bytes = (gpu.used_bytes or 0) - sum(process.used_bytes or 0 for process in processes_by_peak)
    small = not processes_by_peak[0].is_job or processes_by_peak[0].peak_bytes <= _LARGE_JOB_BYTES
    other_bytes = unexplained_bytes if small else gpu.unlisted_bytes or 0
    return None if other_bytes > processes_by_peak[0].peak_bytes else processes_by_peak[0]


def _severity(ratio: float, limits: Thresholds, *, risky: bool, settled: bool) -> Severity:
    if ratio >= limits.near_oom_critical_ratio:
        return "critical" if risky else "info" if settled else "warning"
    return "warning" if risky else "info"


def _count_large_jobs(processes_by_peak: list[Process], gpu: Gpu) -> int:
    jobs = {
        job_key(process.identity)
        for process in processes_by_peak
        if (process.peak_bytes or 0) > _LARGE_JOB_BYTES and process.is_job
    }
    return len(jobs) + ((gpu.unlisted_bytes or 0) > _LARGE_JOB_BYTES)


def _time_left_s(gpu: Gpu, free_bytes: int) -> float | None:
    if gpu.climb_bytes_per_s:
        return max(0, free_bytes) / gpu.climb_bytes_per_s
    growths = [gpu.unlisted_growth, *(process.growth for process in gpu.processes or ())]
    return min((growth.oom_in_s for growth in growths if growth and within_reach(growth)), default=None)


def soonest_oom_s(gpu: Gpu) -> float | None:
    growths = [gpu.unlisted_growth, *(process.growth for process in gpu.processes or ())]
    return min((growth.oom_in_s for growth in growths if growth), default=None)
