"""The rule for GPUs that a scheduler has given to a job that does not use them."""

from collections import defaultdict
from collections.abc import Iterator

from gpuroom_core.alerts.finding import Finding, RuleInput
from gpuroom_core.text import counted, some_of
from gpuroom_core.units import format_duration
from gpuroom_core.wire.report import Allocation, Gpu

_MAX_LABELS = 16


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
        given = sum(each.job.key == key for gpu in inputs.reading.gpus for each in gpu.allocations)
        labels, them = some_of([gpu.device.label for _, gpu, _ in idle], _MAX_LABELS), "them" if len(idle) > 1 else "it"
        owners = ", ".join(f"{kind} {name}" for kind, name in (("user", job.user), ("account", job.account)) if name)
        summary = (
            f"{job.title[0].upper()}{job.title[1:]}{f' ({owners})' if owners else ''} has {counted(given, 'GPU')} "
            f"on {inputs.node}, and has done no work on GPU {labels} "
            f"for {format_duration(min(idle_s for idle_s, _, _ in idle))}."
        )
        if not any(allocation.opened for _, _, allocation in idle):
            summary += f" No process of the job has opened {them}."
        fix = "ask for fewer GPUs next time" if len(idle) < given else "end the job if it is no longer needed"
        action = f"No other job can have {them} meanwhile, so {fix}. `gpuroom job {job.id}` has the figures."
        users = (job.user,) if job.user else ()
        yield Finding("idle_allocation", "warning", summary, action, user=job.user, users=users, job=job, jobs=(job,))
