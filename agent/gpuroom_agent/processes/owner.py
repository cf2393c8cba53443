"""Decide who has started a process, and whether that is only a guess.

A container's image chooses the uid of its processes. Many images use 1000, which is also the first account of most
hosts. So in a container, the uid names a host account only if nothing better is known, and that is marked as uncertain.
"""

import contextlib
import os
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from gpuroom_agent.ledger.claim_files import read_claim_file
from gpuroom_agent.ledger.folder import ClaimsFolder, FolderError
from gpuroom_agent.ledger.server_copies import read_server_copies
from gpuroom_agent.processes.accounts import login_uid, owner_name, user_name
from gpuroom_agent.processes.cgroups import CgroupInfo
from gpuroom_agent.processes.proc_files import read_cgroup, read_text


class Owner(NamedTuple):
    user: str | None
    is_uncertain: bool = False


def find_owner(pid: int, uid: int, cgroup: CgroupInfo, ancestors: Sequence[int], claim_id: str | None) -> Owner:
    """Apptainer, Enroot and Slurm keep the user's own uid, and their cgroups name no container."""
    if (rootless_uid := _rootless_owner(pid)) is not None:
        return Owner(user_name(rootless_uid))
    # An agent inside the same container has the same accounts as the process.
    if not (cgroup.container or cgroup.pod_uid) or _is_same_container(cgroup, os.getpid()):
        return Owner(owner_name(uid, pid))
    # A login inside the container sets a login uid too. Only the container's first process has inherited the host's.
    first_pid = [pid, *takewhile(lambda ancestor: _is_same_container(cgroup, ancestor), ancestors)][-1]
    guess = user_name(uid)
    if claim_id and (user := _user_of_claim(claim_id, cgroup, guess)):
        return Owner(user)
    if login := login_uid(first_pid):
        return Owner(user_name(login))
    return Owner(guess, is_uncertain=uid != 0)  # The name `root` blames no person.


def _is_same_container(cgroup: CgroupInfo, pid: int) -> bool:
    other = read_cgroup(pid)
    return (other.container, other.pod_uid) == (cgroup.container, cgroup.pod_uid)


def _rootless_owner(pid: int) -> int | None:
    """The user namespace of a rootless container has its user's own uid, and otherwise only ranges of spare uids."""
    uid_map = read_text(pid, "uid_map")
    if uid_map == read_text(os.getpid(), "uid_map"):
        return None
    ranges = [line.split() for line in uid_map.splitlines()]
    single_uids = [int(host_uid) for _, host_uid, length in ranges if length == "1"]
    # The kernel shows 2**32 - 1 for a uid that the agent's own namespace does not have.
    return single_uids[0] if len(single_uids) == 1 and 0 < single_uids[0] < 2**32 - 1 else None


def _user_of_claim(claim_id: str, cgroup: CgroupInfo, guess: str) -> str | None:
    """A claim that was made inside the container does not count, because its user comes from the same uid."""
    with contextlib.suppress(FolderError):
        folder = ClaimsFolder()
        if (file := read_claim_file(folder, claim_id)) is None:
            # A launch on the host writes a file. So a claim that has a PID and no file was made in a container.
            claims = read_server_copies(folder, ()).claims
            return next((claim.user for claim in claims if claim.id == claim_id and not claim.pid), None)
        if file.job is None:
            return file.user if file.user != guess else None
        if file.job.is_running() and (file.user != guess or not _is_same_container(cgroup, file.job.pid)):
            return file.user
    return None
