"""A GPU that is nearly full. That is normal for some programs, but risky if memory rises or the GPU is shared."""

from collections.abc import Iterator

from gpuroom_core.alerts.finding import Finding, RuleInput, alert_key, gpu_finding, name_holding, name_process
from gpuroom_core.alerts.leak import when_full
from gpuroom_core.alerts.planned_sharing import find_outgrowing, is_shared_as_planned
from gpuroom_core.alerts.thresholds import Thresholds
from gpuroom_core.jobs import job_key
from gpuroom_core.tracking.trend import within_reach
from gpuroom_core.units import GIB, MINUTE_S, format_bytes, format_growth
from gpuroom_core.wire.report import Gpu, Process
from gpuroom_core.wire.values import Severity

# Swings slower than the one-minute peak must not make the alert flap.
LINGER_S = 5 * MINUTE_S
_LARGE_JOB_BYTES = GIB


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

    parts = [
        f"{inputs.place(gpu)} is {ratio:.0%} full at its peak: "
        f"{format_bytes(peak_bytes)} of {format_bytes(usable_bytes)}",
    ]
    if gpu.processes is not None:
        parts.append(_describe_processes(processes_by_peak, gpu))
    if claims and len(claims.given) > 1 and (use := find_outgrowing(claims, limits)):
        verb = "has passed" if use.used_bytes > use.claimed_bytes else "is growing out of"
        parts.append(
            f"The job of {name_process(use.largest.identity)} {verb} its claim of {format_bytes(use.claimed_bytes)}"
        )
    oom_in_s = _time_left_s(gpu, usable_bytes - peak_bytes)
    if oom_in_s is not None:
        climb = f" at {format_growth(gpu.climb_bytes_per_s)}" if gpu.climb_bytes_per_s else ""
        parts.append(f"It is climbing{climb} and will be full {when_full(oom_in_s)}")
    elif rising:
        parts.append("Its memory is still moving")
    action = (
        "Move one of the jobs to another GPU; `gpuroom pick` finds one."
        if shared
        else "Save a checkpoint, and start nothing else on this GPU. A smaller batch makes room."
    )
    summary = ". ".join(parts) + "."
    yield gpu_finding(
        gpu, largest, "near_oom", severity, summary, action, oom_in_s=oom_in_s, linger_s=LINGER_S, concerns_all=True
    )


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


def _describe_processes(processes_by_peak: list[Process], gpu: Gpu) -> str:
    names = [name_holding(process) for process in processes_by_peak[:3] if process.used_bytes is not None]
    if (gpu.unlisted_bytes or 0) > _LARGE_JOB_BYTES or not names:
        names.append(f"{format_bytes(gpu.unlisted_bytes)} belongs to no listed process")
    return "; ".join(names)


def _time_left_s(gpu: Gpu, free_bytes: int) -> float | None:
    if gpu.climb_bytes_per_s:
        return max(0, free_bytes) / gpu.climb_bytes_per_s
    growths = [gpu.unlisted_growth, *(process.growth for process in gpu.processes or ())]
    return min((growth.oom_in_s for growth in growths if growth and within_reach(growth)), default=None)


def soonest_oom_s(gpu: Gpu) -> float | None:
    growths = [gpu.unlisted_growth, *(process.growth for process in gpu.processes or ())]
    return min((growth.oom_in_s for growth in growths if growth), default=None)
