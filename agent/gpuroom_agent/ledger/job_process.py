"""Recognise a job's first process later, from another process and another account."""

import os
from functools import cache
from pathlib import Path

from msgspec import Struct


class JobProcess(Struct):
    pid: int
    started_ticks: int  # since boot; it tells the process from a later one with the same PID
    pid_space: str  # the boot and the PID namespace in which `pid` is valid

    @classmethod
    def of(cls, pid: int) -> "JobProcess | None":
        try:
            return cls(pid, _read_stat(pid)[1], _own_pid_space())
        except OSError:
            return None

    def is_running(self) -> bool:
        """A suspended process counts. False if it is in another PID namespace, where we cannot look."""
        try:
            if self.pid_space != _own_pid_space() or not 0 < self.pid < 2**31:
                return False
            state, started_ticks = _read_stat(self.pid)
        except OSError:
            return _is_hidden(self.pid)
        return started_ticks == self.started_ticks and state not in b"ZX"


def _read_stat(pid: int) -> tuple[bytes, int]:
    # The process's name comes before these fields, and can hold spaces and brackets.
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return fields[0], int(fields[19])


def _is_hidden(pid: int) -> bool:
    """With `hidepid`, /proc does not show other users' processes, but the kernel still says that they exist."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


@cache
def _own_pid_space() -> str:
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
