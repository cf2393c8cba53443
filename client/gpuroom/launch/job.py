"""Run a command as `time` would: same terminal, same process group, signals and exit status passed on."""

import errno
import os
import re
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

_FORWARDED = {signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM")}


class GroupSignalDetector:
    """Detects whether a signal was sent to the whole process group, which includes the job, or only to this process.

    Ctrl-C, `timeout`, Jupyter and Slurm all signal the group. Forwarding such a signal would deliver it twice, and a
    second SIGINT often aborts a job's last checkpoint. The detector is a child process in the same group. It inherits
    our signal mask, so the signals that it receives stay pending and can be read from /proc.
    """

    def __init__(self) -> None:
        # The child exits when its stdin closes, so it also exits if this process is killed.
        command = [sys.executable, "-I", "-S", "-c", "import os; os.read(0, 1)"]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def received(self, number: int) -> bool:
        time.sleep(0.02)  # The kernel may wake us before it has signalled the rest of the group.
        pending = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{self._process.pid}/status").read_text())
        return bool(pending and int(pending[1], 16) >> (number - 1) & 1)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


class Job:
    """Create this before any thread. Threads must inherit the signal mask, so that `wait` receives every signal."""

    def __init__(self) -> None:
        self.pid, self.is_running = 0, False
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If ignored, the exit status would be lost.
        self._old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        """Raises OSError if it cannot be started."""
        # Python ignores these two, and the job would inherit that.
        restored = (signal.SIGPIPE, signal.SIGXFSZ)
        try:
            self.pid = os.posix_spawnp(
                command[0], [*command], environment, setsigmask=self._old_mask, setsigdef=restored
            )
            self.is_running = True
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            self.start(["/bin/sh", "-c", '"$@"', "sh", *command], environment)  # a script without a #! line

    def send(self, number: int) -> None:
        if self.is_running:
            os.kill(self.pid, number)

    def wait(self) -> int:
        """The exit code, or minus the signal that ended it."""
        detector = GroupSignalDetector()
        while True:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self.is_running = False
                detector.close()
                return os.waitstatus_to_exitcode(status)
            number = signal.sigwait({*_FORWARDED, signal.SIGCHLD})
            if number not in _FORWARDED:
                continue
            to_group = detector.received(number)
            if not to_group or os.getpgid(self.pid) != os.getpgrp():
                self.send(number)
            if to_group:  # A pending signal cannot be cleared, so replace the detector.
                detector, old_detector = GroupSignalDetector(), detector
                old_detector.close()


def shell_status(code: int) -> int:
    return code if code >= 0 else 128 - code


def exit_like(code: int) -> NoReturn:
    """If a signal killed the job, exit by the same signal, so that a shell loop stops on Ctrl-C."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        os.kill(os.getpid(), -code)
    sys.exit(shell_status(code))
