"""Check that a new process can still use the driver.

After an upgrade, the sampler goes on with the old library, while every new job fails. Only a new process shows that.
"""

import contextlib
import os
import subprocess
import sys

from gpuroom_agent.drivers.nvidia import errors
from gpuroom_core.wire.faults import Fault

_EVERY_S = 8.0
_LONGEST_PAUSE_S = 120.0
# So the checks spend at most 1% of the time in the driver.
_PAUSE_FACTOR = 100
_SCRIPT = os.path.join(os.path.dirname(errors.__file__), "try_start.py")


class StartCheck:
    def __init__(self, now: float) -> None:
        self.fault: Fault | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._due_at = now + _EVERY_S

    def poll(self, now: float) -> None:
        """A check that blocks is left to the supervisor, whose sampler then blocks too. No second one is started."""
        if self._child is None:
            if now >= self._due_at:
                self._start(now)
        elif self._child.poll() is not None:
            output, self._child = self._child.communicate()[0].split(), None
            if len(output) == 2:
                code, took_s = int(output[0]), float(output[1])
                self.fault = errors.fault_of_start(code) if code else None
                self._due_at = max(self._due_at, now + min(_LONGEST_PAUSE_S, _PAUSE_FACTOR * took_s))

    def close(self) -> None:
        if self._child:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.communicate(timeout=1)
            self._child.kill()
        self._child = self.fault = None

    def _start(self, now: float) -> None:
        self._due_at = now + _EVERY_S
        with contextlib.suppress(OSError):  # If no process can be started now, the next check tries again.
            self._child = subprocess.Popen(
                [sys.executable, "-I", "-S", _SCRIPT],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
