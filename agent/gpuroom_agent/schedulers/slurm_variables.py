"""Describe a job from the variables that Slurm gives to it, or to its prolog and epilog."""

import re
from collections.abc import Mapping

from gpuroom_agent.processes.description import as_name
from gpuroom_agent.processes.redaction import redact_command
from gpuroom_agent.processes.slurm import ACCOUNT_VARIABLE, SLURM_PREFIXES, slurm_ids
from gpuroom_core.wire.report import ScheduledJob

NODE_VARIABLE = "SLURMD_NODENAME"
_NAMES = (
    NODE_VARIABLE,
    "SLURM_JOB_NAME",
    "SLURM_JOB_NUM_NODES",
    "SLURM_RESTART_COUNT",
    "SLURM_JOB_GPUS",
    "SLURM_STEP_GPUS",
    "CUDA_VISIBLE_DEVICES",
)
PREFIXES = (*SLURM_PREFIXES, *(f"{name}=" for name in _NAMES))


def job_of(variables: Mapping[str, str], user: str | None, cgroup_job: str | None = None) -> ScheduledJob | None:
    ids, name = slurm_ids(variables, cgroup_job), variables.get("SLURM_JOB_NAME")
    if not ids.job:
        return None
    job = ScheduledJob(as_name(ids.job), ids.alias, as_name(variables.get(ACCOUNT_VARIABLE)), user=as_name(user))
    job.name = as_name(name and redact_command([name]))
    job.node_count = as_count(variables.get("SLURM_JOB_NUM_NODES", ""))
    job.restart_count = as_count(variables.get("SLURM_RESTART_COUNT", "0"))
    return job


def as_count(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,6}", text) else None
