"""Find a job's processes, and end them."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterable

import psutil

from gpuroom_agent.ledger.job_process import JobProcess

_KILL_WAIT_S = 5.0


def processes_of(first: JobProcess | None) -> list[psutil.Process]:
    """The job's first process, its descendants, and the rest of its session if it has started one."""
    own = JobProcess.of(os.getpid())
    if first is None or own is None or own.pid_space != first.pid_space:
        return []
    # A PID is not given again while a session has it. So if it names another process, nothing is left of the job.
    if JobProcess.of(first.pid) not in (first, None):
        return []
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if first.pid in (pid, os.getsid(pid)) and (process := psutil.Process(pid)) not in found:
                found |= {process, *process.children(recursive=True)}
    return list(filter(_is_alive, found))


def end_processes(
    first_processes: Iterable[JobProcess], grace_s: float, is_urgent: Callable[[], bool] = lambda: False
) -> list[int]:
    """Send SIGTERM, and SIGKILL after `grace_s`. Returns the PIDs that are still there."""
    firsts, left = list(first_processes), list[psutil.Process]()
    for numbers, wait_s in (((signal.SIGTERM, signal.SIGCONT), grace_s), ((signal.SIGKILL,), _KILL_WAIT_S)):
        # Parents come first. A shell that sees its program end would go on with its next command.
        left = sorted({*left, *(process for first in firsts for process in processes_of(first))}, key=_depth)
        for number in numbers:
            for process in left:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
        deadline = time.monotonic() + wait_s
        while (left := list(filter(_is_alive, left))) and time.monotonic() < deadline:
            if is_urgent() and signal.SIGKILL not in numbers:
                break
            time.sleep(0.05)
    return sorted(process.pid for process in left)


def _depth(process: psutil.Process) -> int:
    try:
        return len(process.parents())
    except psutil.Error:
        return 0


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
