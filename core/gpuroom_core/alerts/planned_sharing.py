"""Tell a GPU that is full because gpuroom has filled it with claims from one that is about to overflow."""

from gpuroom_core.alerts.claim_use import ClaimUse, GpuClaims
from gpuroom_core.alerts.thresholds import Thresholds
from gpuroom_core.placement.room import margin_bytes
from gpuroom_core.units import GIB
from gpuroom_core.wire.report import Gpu

_UNCLAIMED_JOB_BYTES = GIB
# A quick rise of the whole GPU is extrapolated for this long.
_CLIMB_S = 30.0


def is_shared_as_planned(gpu: Gpu, claims: GpuClaims, peak_bytes: int, limits: Thresholds) -> bool:
    """Whether several jobs share the GPU, each keeps to its claim, and the GPU can keep all of their claims."""
    if len(claims.given) + len(claims.leaving) < 2 or _has_unclaimed_job(gpu, claims):
        return False
    usable_bytes, promised_bytes = gpu.device.usable_bytes or 0, claims.promised_bytes
    margin = margin_bytes(usable_bytes)
    # The peak also shows a spike that was too short for the process lists.
    explained_bytes = promised_bytes + sum(process.used_bytes or 0 for process in claims.leaving)
    if promised_bytes > usable_bytes - margin // 4 or peak_bytes > explained_bytes + margin:
        return False
    return not find_outgrowing(claims, limits) and not _climbs_past_every_claim(gpu, claims, limits)


def find_outgrowing(claims: GpuClaims, limits: Thresholds) -> ClaimUse | None:
    """A job that has passed its claim, or whose steady rise will pass it."""
    for use in claims.given:
        # A job that loads its model rises steadily too, and a well-sized one stops just below its claim.
        rise_bytes = sum(
            growth.bytes_per_s * min(limits.leak_critical_s, 2 * growth.seen_s)
            for process in use.processes
            if (growth := process.growth) and process.age_s - growth.seen_s / 3 > limits.startup_s
        )
        if use.is_over or rise_bytes > use.unused_bytes:
            return use
    return None


def _has_unclaimed_job(gpu: Gpu, claims: GpuClaims) -> bool:
    """A desktop, or a small process that does not grow, is not a job."""
    processes = claims.unclaimed + [process for use in claims.not_given for process in use.processes]
    jobs_bytes = sum(process.used_bytes or 0 for process in processes if process.is_job)
    grows = any(process.growth for process in processes) or bool(claims.unlisted_bytes and gpu.unlisted_growth)
    return grows or jobs_bytes + claims.unlisted_bytes > _UNCLAIMED_JOB_BYTES


def _climbs_past_every_claim(gpu: Gpu, claims: GpuClaims, limits: Thresholds) -> bool:
    """A quick rise is known only for the whole GPU. It counts if no job is starting, and no claim has room for it."""
    if not gpu.climb_bytes_per_s:
        return False
    return all(
        use.processes
        and min(process.age_s for process in use.processes) > limits.startup_s
        and use.unused_bytes < gpu.climb_bytes_per_s * _CLIMB_S
        for use in claims.given
    )
