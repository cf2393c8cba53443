"""Read the identity of one process from /proc. This can block."""

import re
from pathlib import Path
from typing import NamedTuple

import psutil

from gpuroom_agent.processes.environment import NOTEBOOK_VARIABLE, RANK_VARIABLE, read_job_variables
from gpuroom_agent.processes.owner import Owner, find_owner
from gpuroom_agent.processes.pods import PodNames, name_pod
from gpuroom_agent.processes.proc_files import read_ancestors, read_cgroup, try_read
from gpuroom_agent.processes.redaction import redact_command
from gpuroom_agent.processes.slurm import ACCOUNT_VARIABLE, slurm_ids
from gpuroom_agent.processes.stderr_file import find_stderr_file
from gpuroom_core.placement.claims import CLAIM_VARIABLE
from gpuroom_core.short_commands import is_jupyter_kernel
from gpuroom_core.text import printable
from gpuroom_core.wire.report import MAX_NAME_CHARS, Identity


class Description(NamedTuple):
    identity: Identity
    variables: dict[str, str]  # for the next read, because the process can overwrite them


def describe(earlier: Description, pod_logs: Path) -> Description:
    """Read the process again. What it no longer shows is kept from `earlier`."""
    known, pid = earlier.identity, earlier.identity.pid
    if (process := try_read(lambda: psutil.Process(pid))) is None:
        return earlier
    cgroup, ancestors = read_cgroup(pid), read_ancestors(pid)
    variables = read_job_variables(pid, ancestors, earlier.variables)
    claim_id, rank = variables.get(CLAIM_VARIABLE), variables.get(RANK_VARIABLE, "")
    pod = name_pod(pid, cgroup.pod_uid, pod_logs) if cgroup.pod_uid else PodNames()
    slurm = slurm_ids(variables, cgroup.slurm_job)
    name, uids = try_read(process.name), try_read(process.uids)
    owner = (
        find_owner(pid, uids.real, cgroup, ancestors, claim_id) if uids else Owner(known.user, known.user_is_uncertain)
    )
    # A container can outlive the claim that has named its user.
    if known.container and known.certain_user not in (None, "root") and (owner.is_uncertain or owner.user == "root"):
        owner = Owner(known.user)
    error_file, error_file_start = try_read(lambda: find_stderr_file(pid)) or (None, 0)
    error_file = error_file and redact_command([error_file])
    # An exiting process has no command. This is read last, so that it shows whether the other reads were in time.
    arguments = _without_padding(try_read(process.cmdline) or [])
    if not arguments and (known.user or known.name):
        return earlier
    command = redact_command(arguments) if arguments else None
    identity = Identity(
        pid,
        user=as_name(owner.user),
        user_is_uncertain=owner.is_uncertain,
        name=as_name(name and redact_command([name])),
        command=command,
        container=cgroup.container,
        namespace=as_name(pod.namespace),
        pod=as_name(pod.pod),
        pod_container=as_name(pod.container),
        slurm_job=as_name(slurm.job),
        slurm_alias=slurm.alias,
        slurm_account=as_name(slurm.job and variables.get(ACCOUNT_VARIABLE)),
        claim_id=as_name(claim_id),
        ancestors=tuple(ancestor for ancestor in ancestors if ancestor > 1),
        local_rank=int(rank) if re.fullmatch("[0-9]{1,6}", rank) else None,
        error_file=error_file,
        error_file_start=known.error_file_start if error_file == known.error_file else error_file_start,
        notebook=_notebook(command, variables.get(NOTEBOOK_VARIABLE, "")),
    )
    return Description(identity, variables)


def _notebook(command: str | None, session: str) -> str | None:
    """A program that a notebook starts inherits the variable, and a session's name need not be a notebook's path."""
    if not (session.endswith(".ipynb") and command and is_jupyter_kernel(command)):
        return None
    return as_name(redact_command([session.rpartition("/")[2]]))


def _without_padding(arguments: list[str]) -> list[str]:
    """After a title that is shorter than the original command, the rest reads as empty arguments."""
    end = max((position + 1 for position, argument in enumerate(arguments) if argument), default=0)
    # A real command can end with an empty argument or two, as in `--suffix ''`.
    return arguments[:end] if end <= 1 or len(arguments) - end > 2 else arguments


def as_name(text: str | None) -> str | None:
    return printable(text, MAX_NAME_CHARS) if text else None
