"""Decide which processes belong to one job."""

from msgspec import structs

from gpuroom_core.wire.api import ProcessView
from gpuroom_core.wire.report import Identity, ScheduledJob


def job_key(process: Identity | ProcessView) -> str:
    """Equal for the processes of one job: those with the same claim, Slurm job or pod, or else the same PID."""
    return process.claim_id or process.slurm_job or process.pod or f"pid {process.pid}"


def scheduled_job(process: Identity) -> ScheduledJob | None:
    if not (process.slurm_job or process.pod):
        return None
    slurm = process.slurm_job, process.slurm_alias, process.slurm_account
    return ScheduledJob(*slurm, process.namespace, process.pod, process.certain_user)


def completed_job(job: ScheduledJob, other: ScheduledJob) -> ScheduledJob:
    """`job`, with whatever only `other` knows about it."""
    if job == other:
        return job
    return structs.replace(other, **{name: value for name, value in structs.asdict(job).items() if value is not None})


def is_part_of_slurm_job(alias: str | None, wanted: str) -> bool:
    """Whether `wanted` names the whole array or heterogeneous job, as `36` does for `36_2` and for `36+1`."""
    return alias is not None and alias.startswith((f"{wanted}_", f"{wanted}+"))


def is_slurm_job(job: str | None, alias: str | None, wanted: str) -> bool:
    """Whether `squeue --jobs WANTED` would list the job that has this id and this alias."""
    return wanted in (job, alias) or is_part_of_slurm_job(alias, wanted)


def is_in_process_tree(process: Identity, root_pid: int | None) -> bool:
    """Whether this is the process `root_pid`, or one that it started."""
    return process.pid == root_pid or root_pid in process.ancestors


def is_same_program(one: Identity, other: Identity) -> bool:
    """Whether two processes share a claim, or are ranks that one launcher has started."""
    if one.claim_id or other.claim_id:
        return one.claim_id == other.claim_id
    are_ranks = None not in (one.local_rank, other.local_rank) and one.local_rank != other.local_rank
    return are_ranks and bool(one.ancestors) and one.ancestors[0] in other.ancestors[:1]


def started_together(earlier: Identity, later: Identity) -> bool:
    """Whether the earlier process started the later one, or one launcher inside a container started both."""
    # The same container id is not enough, because people also share one long-lived container.
    parents = earlier.ancestors[:1]
    siblings = earlier.container is not None and bool(parents) and parents == later.ancestors[:1]
    return siblings or is_in_process_tree(later, earlier.pid)
