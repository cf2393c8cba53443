"""Run a command as `time` would: same terminal, same process group, signals and exit status passed on."""

import contextlib
import errno
import os
import resource
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from gpuroom.launch.own_errors import harmless
from gpuroom.launch.signal_relay import CATCHABLE_SIGNALS, SUSPENDING_SIGNALS, SignalRelay
from gpuroom_core.units import MINUTE_S

_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
# A job can save its work before it obeys a signal. What it does later than this is not because of that signal.
OBEY_WITHIN_S = 10 * MINUTE_S


class Job:
    """Create this before any thread. Threads must inherit the signal mask, so that `wait` receives every signal."""

    def __init__(self, command: Sequence[str]) -> None:
        self.pid, self.is_running, self._command = 0, False, command
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If ignored, the exit status would be lost.
        self._caller_mask = signal.pthread_sigmask(signal.SIG_BLOCK, CATCHABLE_SIGNALS)
        self._relay = SignalRelay(command)

    def start(self, environment: Mapping[str, str]) -> None:
        """Raises OSError or ValueError if it cannot be started."""
        self._relay.before_start()
        try:
            self.pid, self.is_running = self._spawn(self._command, environment), True
        finally:
            if not self.is_running:
                self._relay.close()

    def send(self, number: int) -> None:
        if self.is_running:
            os.kill(self.pid, number)

    def wait(self) -> int:
        """The exit code, or minus the signal that ended it."""
        status = None
        with harmless("passing on signals"):
            status = self._relay_until_end()
        status = os.waitpid(self.pid, 0)[1] if status is None else status
        self.is_running = False
        with harmless("passing on signals"):
            self._relay.close()
        return os.waitstatus_to_exitcode(status)

    @property
    def was_told_to_end(self) -> bool:
        pending = signal.sigpending()
        heeded = [number for number in _ENDING_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
        return any(number in pending or self._has_received(number) for number in heeded)

    def unblock_signals(self) -> None:
        """Signals act on this process again, as they did before the job."""
        signal.pthread_sigmask(signal.SIG_SETMASK, self._caller_mask)

    def _spawn(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        # Python ignores these two, and the job would inherit that.
        restored = (signal.SIGPIPE, signal.SIGXFSZ)
        try:
            return os.posix_spawnp(
                command[0], [*command], environment, setsigmask=self._caller_mask, setsigdef=restored
            )
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        return self._spawn(["/bin/sh", "-c", '"$@"', "sh", *command], environment)  # a script without a #! line

    def _relay_until_end(self) -> int:
        while True:
            pid, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED)
            if pid and not os.WIFSTOPPED(status):
                return status
            # A program that reads Ctrl-Z itself stops only itself, but the shell waits for us.
            stopped_itself = pid and os.WSTOPSIG(status) == signal.SIGTSTP and _is_in_foreground()
            if number := signal.SIGTSTP if stopped_itself else next(filter(self._has_received, SUSPENDING_SIGNALS), 0):
                self._stop_with_the_job(number)
            self._relay.step(self.pid)

    def _has_received(self, number: int) -> bool:
        return time.monotonic() - self._relay.received_at.get(number, float("-inf")) < OBEY_WITHIN_S

    def _stop_with_the_job(self, number: int) -> None:
        """A job can ignore Ctrl-Z, so we stop only once it has. Returns when we are continued."""
        if not self._is_stopped() or signal.SIGCONT in signal.sigpending():
            return
        self._relay.received_at.pop(number, None)
        # The signal is blocked and stays pending. From now on a SIGCONT cancels it, so none can be missed.
        signal.raise_signal(number)
        if self._is_stopped():
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
            signal.pthread_sigmask(signal.SIG_BLOCK, {number})

    def _is_stopped(self) -> bool:
        try:
            return Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T")
        except OSError:
            return False


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def shell_status(code: int) -> int:
    return code if code >= 0 else 128 - code


def exit_like(code: int) -> NoReturn:
    """If a signal killed the job, exit by the same signal, so that a shell loop stops on Ctrl-C."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-code, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        os.kill(os.getpid(), -code)
    sys.exit(shell_status(code))
