"""Rules for wasted memory: a process that does no work, and a CUDA context on the wrong GPU."""

from collections.abc import Iterator

from msgspec import structs

from gpuroom_core.alerts.facts import IdleHolder, StrayContext, holding_of
from gpuroom_core.alerts.finding import Alert, Finding, RuleInput, alert_key, gpu_finding
from gpuroom_core.jobs import is_in_process_tree
from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire.report import Gpu, Process

# After a gap in the driver's activity data, the agent restarts `idle_s` from 0. Only a reset that comes more than this
# long after the gap means that the process worked.
_IDLE_RESET_GRACE_S = MINUTE_S
# Some drivers never say which process on a shared GPU is working. After this long, assume that the GPU's activity may
# be the alerted process's own, and resolve the alert.
_UNATTRIBUTED_WORK_S = 10 * MINUTE_S


def idle_holder(inputs: RuleInput, gpu: Gpu) -> Iterator[Finding]:
    for process in gpu.processes or ():
        if not process.idle_s or not process.is_job:
            continue
        limits = inputs.policy.thresholds(inputs.node, process.identity.certain_user)
        firing = alert_key("idle_holder", gpu.device.uuid, process.id) in inputs.firing
        min_bytes = limits.idle_holder_bytes // 2 if firing else limits.idle_holder_bytes
        if process.idle_s >= limits.idle_holder_s and (process.used_bytes or 0) >= min_bytes:
            yield gpu_finding(gpu, process, "idle_holder", "warning", IdleHolder(holding_of(process), process.idle_s))


def stray_context(inputs: RuleInput, gpu: Gpu) -> Iterator[Finding]:
    for process in gpu.processes or ():
        if process.used_bytes is None or not process.idle_s or not process.is_job:
            continue
        limits = inputs.policy.thresholds(inputs.node, process.identity.certain_user)
        if process.idle_s < limits.stray_context_s or process.used_bytes > limits.stray_context_bytes:
            continue
        # Once the alert fires, it continues even if the job pauses on its other GPUs.
        firing = alert_key("stray_context", gpu.device.uuid, process.id) in inputs.firing
        job_gpu_labels = [
            other.device.label
            for other in inputs.reading.gpus
            if other is not gpu
            and any(
                is_in_process_tree(process.identity, sibling.identity.pid)
                and (sibling.used_bytes or 0) > limits.stray_context_bytes
                and (firing or (sibling.idle_s is not None and sibling.idle_s < limits.stray_context_s))
                for sibling in other.processes or ()
            )
        ]
        if job_gpu_labels:
            facts = StrayContext(holding_of(process), tuple(job_gpu_labels))
            yield gpu_finding(gpu, process, "stray_context", "warning", facts)


def keep_if_data_missing(alert: Alert, inputs: RuleInput, gpu: Gpu, now: float) -> Alert | None:
    """Return the alert if its rule stopped finding it only because data is missing. Otherwise return None."""
    process = next((process for process in gpu.processes or () if process.id == alert.finding.process_id), None)
    if process is None:
        return None
    limits = inputs.policy.thresholds(inputs.node, process.identity.certain_user)
    stray, used_bytes = alert.finding.kind == "stray_context", process.used_bytes
    if used_bytes is not None and (
        used_bytes > limits.stray_context_bytes if stray else used_bytes < limits.idle_holder_bytes // 2
    ):
        return None
    if process.idle_s is None:
        may_work = gpu.vitals and gpu.vitals.utilization_ratio and now - alert.seen_at >= _UNATTRIBUTED_WORK_S
        return None if may_work else structs.replace(alert, unknown_at=now)
    if process.idle_s < (limits.stray_context_s if stray else limits.idle_holder_s):
        reset_by_gap = alert.unknown_at is not None and now - process.idle_s <= alert.unknown_at + _IDLE_RESET_GRACE_S
        return alert if reset_by_gap else None
    job_gpu_unknown = stray and any(_may_hide_job(other, process) for other in inputs.reading.gpus)
    return alert if used_bytes is None or job_gpu_unknown else None


def _may_hide_job(gpu: Gpu, stray: Process) -> bool:
    return gpu.processes is None or any(
        is_in_process_tree(stray.identity, other.identity.pid) and other.used_bytes is None for other in gpu.processes
    )
