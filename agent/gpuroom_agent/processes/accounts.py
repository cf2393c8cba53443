"""Names of user accounts."""

import os
import pwd
from pathlib import Path

_UNSET_LOGIN = 4294967295


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def login_uid(pid: int) -> int | None:
    """The uid of the login from which the process descends. None if a system service has started it."""
    try:
        login = int(Path(f"/proc/{pid}/loginuid").read_text())
    except (OSError, ValueError):
        return None
    return None if login == _UNSET_LOGIN else login


def owner_name(uid: int, pid: int) -> str:
    """For a root process, use the login UID. It survives sudo and Podman, so it names the user who started the job."""
    return user_name(uid or login_uid(pid) or 0)


def my_name() -> str:
    """The name that the agent would give to this process's jobs."""
    return owner_name(os.getuid(), os.getpid())
