"""Read a container, a pod or a Slurm job out of the text of /proc/PID/cgroup.

An agent that has its own cgroup namespace sees paths that start at its own cgroup, such as `/../../pod<uid>/<id>`. They
lack the folders that the agent shares with the process, so a name like `kubepods` or `slurmstepd.scope` can be missing.
"""

import re
from typing import NamedTuple

_RELATIVE = r":(?:/\.\.)*"
# The uid of a static pod is a hash without dashes. The systemd driver writes `_` for each dash.
_POD_UID = r"[0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12}"
_SLURM_PARENT = r"(?:/slurm[^/\n]{0,253}/uid_\d+|slurmstepd\.scope)"

_CONTAINER = re.compile(r"[/:-]([0-9a-f]{64})(?:\.scope)?(?:/|$)", re.MULTILINE)
_POD = re.compile(rf"(?:kubepods.{{0,200}}?[/-]|{_RELATIVE}/(?:burstable/|besteffort/)?)pod({_POD_UID})(?![0-9a-f])")
_SLURM_JOB = re.compile(rf"(?:{_SLURM_PARENT}|{_RELATIVE}(?:/uid_\d+)?)/job_(\d{{1,20}})(?:/|$)", re.MULTILINE)
_SLURM_OPAQUE = re.compile(rf"(?:slurmstepd\.scope|{_RELATIVE}(?=/\w+/step_))/(s[0-9A-Z]{{8,32}})(?:/|$)", re.MULTILINE)


class CgroupInfo(NamedTuple):
    container: str | None
    pod_uid: str | None
    slurm_job: str | None  # from Slurm 26.05 this can be an opaque id in place of the number


def parse_cgroup(text: str) -> CgroupInfo:
    pod = _POD.search(text)
    # A Kubernetes node can itself be a container, whose id then comes before the pod.
    container = _CONTAINER.search(text, pod.end() if pod else 0)
    job = _SLURM_JOB.search(text) or _SLURM_OPAQUE.search(text)
    return CgroupInfo(
        container[1][:12] if container else None,
        pod[1].replace("_", "-") if pod else None,
        job[1] if job else None,
    )
