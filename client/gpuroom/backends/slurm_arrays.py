"""Choose one task to explain when a user names a whole Slurm array, or a whole heterogeneous job."""

from collections.abc import Sequence

from msgspec import structs

from gpuroom.backends.backend import JobRecord
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.diagnosis import diagnose
from gpuroom_core.postmortem.outcome import has_died
from gpuroom_core.text import some_of

_NAMED_TASKS = 8


def choose_task(tasks: Sequence[JobRecord]) -> JobRecord:
    """The last task that has failed, or else the last that has ended. Of equal records, the first is chosen."""
    latest: dict[str | None, JobRecord] = {}
    for task in tasks:  # Only the last attempt counts for a task that Slurm or `--retry` has started again.
        if task.slurm_alias not in latest or task.ended_at > latest[task.slurm_alias].ended_at:
            latest[task.slurm_alias] = task
    chosen = max(latest.values(), key=lambda task: (not task.running, _has_failed(task), task.ended_at))
    aliases = {alias for task in tasks for alias in (task.slurm_alias, *task.other_aliases) if alias}
    others = sorted(aliases - {chosen.slurm_alias}, key=lambda alias: (len(alias), alias))
    return structs.replace(chosen, other_aliases=others)


def describe_choice(record: JobRecord) -> str:
    others = record.other_aliases
    return (
        f"This explains Slurm job {record.slurm_alias}. Also on record: {some_of(others, _NAMED_TASKS)}. "
        f"To see one of those, give its id, such as `gpuroom why {others[0]}`."
    )


def _has_failed(task: JobRecord) -> bool:
    if task.running:
        return False
    return has_died(diagnose(Case.of(task.ending, task.exit_status, None, facts=task.facts))[0], task.exit_status)
