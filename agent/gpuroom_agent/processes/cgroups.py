"""Read a container, a pod or a Slurm job out of the text of /proc/PID/cgroup."""

import re
from typing import NamedTuple

_CONTAINER = re.compile(r"[/-]([0-9a-f]{64})(?:\.scope)?(?:/|$)", re.MULTILINE)
_POD = re.compile(r"kubepods.{0,200}?[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})")
_SLURM_JOB = re.compile(r"(?:/slurm[^/\n]{0,253}/uid_\d+|slurmstepd\.scope)/job_(\d{1,20})(?:/|$)", re.MULTILINE)
_SLURM_OPAQUE = re.compile(r"slurmstepd\.scope/(s[0-9A-Z]{8,32})(?:/|$)", re.MULTILINE)


class CgroupInfo(NamedTuple):
    container: str | None
    pod_uid: str | None
    slurm_job: str | None  # from Slurm 26.05 this can be an opaque id in place of the number


def parse_cgroup(text: str) -> CgroupInfo:
    container, pod = _CONTAINER.search(text), _POD.search(text)
    job = _SLURM_JOB.search(text) or _SLURM_OPAQUE.search(text)
    return CgroupInfo(
        container[1][:12] if container else None,
        pod[1].replace("_", "-") if pod else None,
        job[1] if job else None,
    )
