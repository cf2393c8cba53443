"""The rule for GPUs that a scheduler has given to a job that does not use them."""

from collections import defaultdict
from collections.abc import Iterator

from gpuroom_core.alerts.facts import IdleAllocation
from gpuroom_core.alerts.finding import Finding, RuleInput, new_finding
from gpuroom_core.wire.report import Allocation, Gpu


def idle_allocation(inputs: RuleInput) -> Iterator[Finding]:
    """One alert for each job on a node, however many GPUs it leaves idle."""
    by_job = defaultdict[str, list[tuple[float, Gpu, Allocation]]](list)
    for gpu in inputs.reading.gpus:
        for allocation in gpu.allocations:
            if allocation.idle_s:
                by_job[allocation.job.key].append((allocation.idle_s, gpu, allocation))
    for key, pauses in by_job.items():
        job = pauses[0][2].job
        limit_s = inputs.policy.thresholds(inputs.node, job.user).idle_allocation_s
        # A job cannot work on a broken GPU, which has an alert of its own.
        idle = [(idle_s, gpu, each) for idle_s, gpu, each in pauses if idle_s >= limit_s and not gpu.fault]
        if not idle:
            continue
        facts = IdleAllocation(
            given_count=sum(each.job.key == key for gpu in inputs.reading.gpus for each in gpu.allocations),
            idle_labels=tuple(gpu.device.label for _, gpu, _ in idle),
            idle_s=min(idle_s for idle_s, _, _ in idle),
            was_opened=any(allocation.opened for _, _, allocation in idle),
        )
        users = (job.user,) if job.user else ()
        yield new_finding("idle_allocation", "warning", facts, user=job.user, users=users, job=job, jobs=(job,))
