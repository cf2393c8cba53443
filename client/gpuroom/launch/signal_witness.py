"""Find out whether the sender of a signal has signalled the job too.

Ctrl-C, `timeout`, Jupyter, Slurm and `pkill -f` signal both `run` and its job. Forwarding such a signal would deliver
it twice, and a second SIGINT often aborts a job's last checkpoint. The kernel does not say who else got a signal. So
idle child processes stand in for the job. They inherit our signal mask, so whatever they receive stays pending and can
be read from /proc.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

_MAX_COMMAND_CHARS = 4096


class SignalWitnesses:
    """Create this while all signals are blocked."""

    def __init__(self, job_command: Sequence[str]) -> None:
        self._command_line = " ".join(job_command)[:_MAX_COMMAND_CHARS]
        self._of_group = _Witness(["cat"], in_our_group=True)
        # `grep` is used only because it waits for its input and accepts any text as an argument.
        self._of_command = _Witness(["grep", "-qF", "-e", self._command_line], in_our_group=False)

    def take(self, job_pid: int | None) -> set[int]:
        """The signals that have reached the job since the last call."""
        to_group, to_command = self._of_group.take(), self._of_command.take()
        if job_pid is None or not (to_group or to_command):
            return set()
        try:
            # The job can leave our process group, and it can replace its command line.
            in_group = os.getpgid(job_pid) == os.getpgrp()
            command_line = os.fsdecode(Path(f"/proc/{job_pid}/cmdline").read_bytes()).replace("\0", " ")
        except OSError:
            return set()
        return (to_group if in_group else set()) | (to_command if self._command_line in command_line else set())

    def close(self) -> None:
        self._of_group.close()
        self._of_command.close()


class _Witness:
    """If its program cannot be started, it sees nothing. A signal that arrives twice is better than a lost one."""

    def __init__(self, command: list[str], *, in_our_group: bool) -> None:
        self._command, self._process_group = command, None if in_our_group else 0
        self._process = self._start()

    def take(self) -> set[int]:
        if self._process is None or (self._process.poll() is None and not _pending_signals(self._process.pid)):
            return set()
        # A pending signal cannot be cleared, so the process is replaced. The new one starts first, to leave no gap.
        old, self._process = self._process, self._start()
        pending = _pending_signals(old.pid) if old.returncode is None else set()
        _end(old)
        return pending

    def close(self) -> None:
        if self._process:
            _end(self._process)
        self._process = None

    def _start(self) -> subprocess.Popen[bytes] | None:
        try:
            # It exits when its input closes, so it also exits if this process is killed.
            return subprocess.Popen(
                self._command,
                executable=shutil.which(self._command[0], path=os.defpath),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=self._process_group,
            )
        except (OSError, ValueError):
            return None


def _pending_signals(pid: int) -> set[int]:
    try:
        found = re.search(rb"ShdPnd:\s*(\w+)", Path(f"/proc/{pid}/status").read_bytes())
    except OSError:
        return set()
    mask = int(found[1], 16) if found else 0
    return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()
