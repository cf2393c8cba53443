"""Check that a new process can still use the driver.

After an upgrade, the sampler goes on with the old library, while every new job fails. Only a new process shows that.
Starting one costs as much CPU as seconds of sampling. So it is done seldom, but at once if the library is replaced.
"""

import contextlib
import os
import subprocess

from gpuroom_agent.drivers.nvidia import errors
from gpuroom_agent.drivers.nvidia.bare_scripts import bare_script_command
from gpuroom_agent.processes.proc_files import read_text, try_read
from gpuroom_core.wire.faults import Fault

_EVERY_S, _WHILE_FAILING_S, _LONGEST_PAUSE_S = 20.0, 3.0, 120.0
_PAUSE_FACTOR = 100  # So the checks spend at most 1% of the time in the driver.


class StartCheck:
    def __init__(self, now: float) -> None:
        self.fault: Fault | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._due_at = now + _EVERY_S
        self._sampler_pid: int | None = None
        self._library_path = ""
        self._library_inode: int | None = None

    def poll(self, now: float, sampler_pid: int | None) -> None:
        """A check that blocks is left to the supervisor, whose sampler then blocks too. No second one is started."""
        if self._child is None:
            if self._has_library_changed(sampler_pid) or now >= self._due_at:
                self._start(now)
        elif self._child.poll() is not None:
            output, self._child = self._child.communicate()[0].split(), None
            if len(output) == 2:
                code, took_s = int(output[0]), float(output[1])
                self.fault = errors.fault_of_start(code) if code else None
                pause_s = min(_LONGEST_PAUSE_S, _PAUSE_FACTOR * took_s)
                self._due_at = now + max(pause_s, _WHILE_FAILING_S if code else _EVERY_S)

    def close(self) -> None:
        if self._child:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.communicate(timeout=1)
            self._child.kill()
        self._child = self.fault = None

    def _has_library_changed(self, sampler_pid: int | None) -> bool:
        if sampler_pid and sampler_pid != self._sampler_pid:
            self._sampler_pid, (self._library_path, self._library_inode) = sampler_pid, _mapped_library(sampler_pid)
        before, self._library_inode = self._library_inode, try_read(lambda: os.stat(self._library_path).st_ino)
        return before != self._library_inode

    def _start(self, now: float) -> None:
        self._due_at = now + _EVERY_S
        with contextlib.suppress(OSError):  # If no process can be started now, the next check tries again.
            self._child = subprocess.Popen(
                bare_script_command("try_start.py"),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )


def _mapped_library(pid: int) -> tuple[str, int | None]:
    """The path and the inode of the library that the process has loaded."""
    for line in read_text(pid, "maps").splitlines():
        if "/libnvidia-ml.so" in line:
            *_, inode, path = line.split(maxsplit=5)
            return path.removesuffix(" (deleted)"), int(inode)
    return "", None
