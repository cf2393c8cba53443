"""Pass each signal that `run` receives on to its job, unless the job has received it too."""

import contextlib
import os
import signal
import time
from collections import deque
from collections.abc import Sequence

from gpuroom.launch.signal_witness import SignalWitnesses

CATCHABLE_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
SUSPENDING_SIGNALS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
# `timeout` signals its child first and the whole group a moment later, so a signal is held for this long.
_HOLD_S = 0.1
# A signal that only a witness has received must be forgotten, or it would hide a later one.
_FORGET_EVERY_S = 2.0
_SI_KERNEL = 0x80


class SignalRelay:
    """Create this while all signals are blocked in all threads."""

    def __init__(self, job_command: Sequence[str]) -> None:
        self.received_at: dict[int, float] = {}
        self._witnesses = SignalWitnesses(job_command)
        self._witnessed_at: dict[int, float] = {}
        self._held: deque[tuple[float, int]] = deque()

    def before_start(self) -> None:
        """What the witnesses have received so far has not reached the job."""
        self._witnesses.take(None)

    def step(self, job_pid: int) -> None:
        """Wait for a signal, or until one that is held is due. The end of a child also ends the wait."""
        wait_s = max(0.0, self._held[0][0] + _HOLD_S - time.monotonic()) if self._held else _FORGET_EVERY_S
        first = signal.sigtimedwait(CATCHABLE_SIGNALS, wait_s)
        witnessed, now = self._witnesses.take(job_pid), time.monotonic()
        self._witnessed_at |= dict.fromkeys(witnessed, now)
        # Our own copies of the witnessed signals must get the same time as those.
        received = first or signal.sigtimedwait(CATCHABLE_SIGNALS, 0)
        while received:
            if _is_for_the_job(received):
                self._hold(received.si_signo, now)
            received = signal.sigtimedwait(CATCHABLE_SIGNALS, 0)
        while self._held and self._held[0][0] + _HOLD_S <= now:
            at, number = self._held.popleft()
            if self._witnessed_at.get(number, float("-inf")) < at:
                with contextlib.suppress(OSError):  # The job may now belong to another user, as under `sudo`.
                    os.kill(job_pid, number)

    def close(self) -> None:
        self._witnesses.close()

    def _hold(self, number: int, now: float) -> None:
        # SIGCONT and the suspending signals cancel each other, as they do in the kernel, and so in the witnesses.
        if number == signal.SIGCONT or number in SUSPENDING_SIGNALS:
            cancelled = SUSPENDING_SIGNALS if number == signal.SIGCONT else {signal.SIGCONT}
            self._held = deque(each for each in self._held if each[1] not in cancelled)
            self.received_at = {each: at for each, at in self.received_at.items() if each not in cancelled}
        self._held.append((now, number))
        self.received_at[number] = now


def _is_for_the_job(received: signal.struct_siginfo) -> bool:
    """The kernel also tells us about our own children, our own broken pipes and our own use of the CPU."""
    if received.si_signo == signal.SIGCHLD:
        return received.si_code <= 0
    if received.si_signo == signal.SIGXCPU:
        return received.si_code != _SI_KERNEL
    return received.si_pid != os.getpid()
