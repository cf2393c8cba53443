"""Find out whether a job that gpuroom did not start has ended with an OOM error. Only yes or no leaves the node.

A child process reads the file, with the rights of the job's owner. So the agent shows nothing that the owner could not
read, and a file system that hangs does not stop it.
"""

import contextlib
import os
import pwd
import subprocess
import sys
from collections import deque
from collections.abc import Sequence

import msgspec

from gpuroom_core.units import KIB, MINUTE_S
from gpuroom_core.wire.report import ONE_END_S, Ending

_TIMEOUT_S = 2.0
_MAX_CHECKS_A_MINUTE = 20
# An OOM that the job has survived is followed by more output.
_TAIL_BYTES = 16 * KIB
_FOUND = 10


class OomCheck:
    def __init__(self) -> None:
        self._checked_at: deque[float] = deque(maxlen=_MAX_CHECKS_A_MINUTE)

    def mark(self, endings: Sequence[Ending], now: float) -> None:
        """A job with a claim's id was started by gpuroom, which reports more than this."""
        for ending in endings:
            identity, recent = ending.process.identity, [at for at in self._checked_at if now - at < MINUTE_S]
            if identity.error_file and identity.user and not identity.claim_id and len(recent) < _MAX_CHECKS_A_MINUTE:
                self._checked_at.append(now)
                try:
                    ending.logged_oom = _ask_child(ending)
                except (OSError, subprocess.TimeoutExpired):
                    self._checked_at.extend([now] * _MAX_CHECKS_A_MINUTE)


def _ask_child(ending: Ending) -> bool:
    command = [sys.executable, "-P", "-m", "gpuroom_agent.processes.oom_check"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        child.communicate(msgspec.msgpack.encode(ending), _TIMEOUT_S)
    finally:
        child.kill()  # It is not waited for, because it may be stuck in the kernel.
    return child.returncode == _FOUND


def _ends_with_oom(ending: Ending) -> bool:
    # The agent does not load these, and the owner may not be allowed to read them.
    from gpuroom_agent.processes.error_file import ErrorFile
    from gpuroom_core.postmortem.log_match import figures_agree
    from gpuroom_core.text import printable

    printable("\n")  # It imports a module at its first use.
    identity = ending.process.identity
    if os.getuid() == 0:
        _become(identity.user or "")
    status = os.stat(path := identity.error_file or "")
    if abs(status.st_mtime - ending.ended_at) > 2 * ONE_END_S:
        return False
    failure = ErrorFile(path, max(identity.error_file_start, status.st_size - _TAIL_BYTES)).read_failure()
    return failure is not None and failure.kind == "gpu_oom" and figures_agree(failure, ending) is not False


def _become(user: str) -> None:
    """A user without an account is named by their number, and gets no group."""
    uid, gid, groups = int(user) if user.isdecimal() else -1, 65534, list[int]()
    with contextlib.suppress(KeyError):
        account = pwd.getpwnam(user)
        uid, gid, groups = account.pw_uid, account.pw_gid, os.getgrouplist(user, account.pw_gid)
    if uid < 0:
        raise PermissionError(user)
    if uid:
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)


if __name__ == "__main__":
    sys.exit(_FOUND if _ends_with_oom(msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Ending)) else 0)
