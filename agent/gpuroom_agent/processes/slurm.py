"""Find the ids by which users know a Slurm job."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_COMPONENT_PREFIX = "SLURM_JOB_ID_HET_GROUP_"
ACCOUNT_VARIABLE = "SLURM_JOB_ACCOUNT"
SLURM_PREFIXES = (
    "SLURM_JOB_ID=",
    f"{ACCOUNT_VARIABLE}=",
    "SLURM_ARRAY_JOB_ID=",
    "SLURM_ARRAY_TASK_ID=",
    _COMPONENT_PREFIX,
)
_ALIAS = re.compile("[0-9]{1,20}[_+][0-9]{1,20}")


class SlurmIds(NamedTuple):
    job: str | None
    alias: str | None  # `36_2` for a task of an array, and `36+1` for a component of a heterogeneous job


def slurm_ids(variables: Mapping[str, str], cgroup_job: str | None = None) -> SlurmIds:
    """The number in the cgroup comes first, because a process cannot change it. An opaque id comes last."""
    job = cgroup_job if cgroup_job and cgroup_job.isdigit() else variables.get("SLURM_JOB_ID") or cgroup_job
    # A job inherits the variables of the job that submitted it, so they count only if they are about this job.
    offsets = [
        name.removeprefix(_COMPONENT_PREFIX)
        for name, value in variables.items()
        if name.startswith(_COMPONENT_PREFIX) and value == job
    ]
    if offsets:
        alias = f"{variables.get(f'{_COMPONENT_PREFIX}0')}+{offsets[0]}"
    elif job and variables.get("SLURM_JOB_ID", job) == job:
        alias = f"{variables.get('SLURM_ARRAY_JOB_ID')}_{variables.get('SLURM_ARRAY_TASK_ID')}"
    else:
        alias = ""
    return SlurmIds(job, alias if _ALIAS.fullmatch(alias) else None)
