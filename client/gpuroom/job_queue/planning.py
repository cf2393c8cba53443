"""Choose the job that asks for room next. Only that one has a waiting claim, so the queue takes turns with others."""

from collections.abc import Collection

from msgspec import Struct

from gpuroom.jobs.records import ListedJob, Submission
from gpuroom.jobs.sweeps import SweepSize, learn_from_sweep
from gpuroom.jobs.tables import JobTables
from gpuroom.launch.visibility import VisibleGpu, allowed
from gpuroom_core.placement.choice import excluded
from gpuroom_core.placement.room import NodeCapacity
from gpuroom_core.units import MAX_DURATION_S
from gpuroom_core.wire.claim import PlacementRequest


class Plan(Struct):
    job: ListedJob
    submission: Submission
    sweep: SweepSize
    used_uuids: frozenset[str] | None  # the queue's GPUs, if `--max-gpus` restricts the job's choice

    @property
    def gives_up_at(self) -> float:
        """For the first attempt. The time for which the queue was stopped does not count."""
        return max(self.job.submitted_at, self.submission.resumed_at) + (self.submission.flags.wait or MAX_DURATION_S)

    def asks_like(self, other: "Plan") -> bool:
        return (self.sweep.peak_bytes, self.used_uuids) == (other.sweep.peak_bytes, other.used_uuids)


def plan_next(tables: JobTables, submissions: list[int], now: float, skipped: Collection[int] = ()) -> Plan | None:
    """The first waiting job, except for those that wait to learn their size, and those of `skipped` submissions."""
    learning: set[tuple[int, str]] = set()
    for number, submission, family in tables.waiting_in([number for number in submissions if number not in skipped]):
        if (submission, family) not in learning and (plan := plan_for(tables, number, submissions, now)):
            if plan.sweep.measuring is None:
                return plan
            learning.add((submission, family))
    return None


def plan_for(tables: JobTables, number: int, submissions: list[int], now: float) -> Plan | None:
    """None if the job no longer waits in one of these submissions."""
    job = tables.job(number)
    submission = tables.submission(job.submission) if job.submission in submissions and job.submission else None
    if job.state != "waiting" or submission is None:
        return None
    flags = submission.flags
    sweep = learn_from_sweep(tables, job, now) if flags.mem == "auto" and not job.next_attempt else SweepSize()
    used = frozenset(uuid for other in tables.in_state("running", submissions) for uuid in other.gpus)
    is_restricted = flags.max_gpus is not None and len(used) + flags.count > flags.max_gpus
    return Plan(job, submission, sweep, used if is_restricted else None)


def allowed_uuids(plan: Plan, used_uuids: frozenset[str], node: NodeCapacity) -> list[str]:
    """The queue's GPUs, and as many of the best others as `--max-gpus` allows."""
    flags = plan.submission.flags
    seen = [VisibleGpu(each.gpu.device.index, each.gpu.device.uuid, "") for each in node.gpus]
    visible = allowed(seen, plan.submission.variables().get("CUDA_VISIBLE_DEVICES"))
    request = PlacementRequest(
        None, flags.count, None, flags.model, frozenset(gpu.uuid for gpu in visible) - used_uuids
    )
    others = sorted(
        (each for each in node.gpus if not excluded(request, node, each)),
        key=lambda each: (each.room_bytes or 0, each.gpu.device.index),
        reverse=True,
    )
    return [*used_uuids, *(each.gpu.device.uuid for each in others[: max(0, (flags.max_gpus or 0) - len(used_uuids))])]
