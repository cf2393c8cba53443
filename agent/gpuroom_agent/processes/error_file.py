"""Read a job's error from the end of the file that its stderr goes to."""

import os
import re
import stat

from msgspec import Struct

from gpuroom_agent.processes.stderr_file import find_stderr_file
from gpuroom_core.postmortem.failure_log import read_failure
from gpuroom_core.units import KIB
from gpuroom_core.wire.failure import Failure

# Enough for the tracebacks of many ranks.
_TAIL_BYTES = 512 * KIB
_VERDICT_LINE = re.compile(r"^gpuroom: .*\b[Vv]erdict: .*", re.MULTILINE)


class ErrorFile(Struct):
    path: str
    start_bytes: int = 0  # where the job's own output starts

    @classmethod
    def of_this_process(cls) -> "ErrorFile | None":
        """The file that a job will inherit, from its present end."""
        try:
            return cls("/proc/self/fd/2", os.fstat(2).st_size) if find_stderr_file(os.getpid()) else None
        except OSError:
            return None

    def read_failure(self, *, skip_explained: bool = False) -> Failure | None:
        """Raises OSError. It opens the file with the caller's own rights.

        With `skip_explained`, it ignores all that comes before the last verdict that a `run` has written there.
        """
        # The path can be another user's, and a FIFO or a device there must not block.
        with open(
            self.path, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)
        ) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise OSError(0, "It is not a regular file")
            # A file that is now shorter has been emptied since, by log rotation for example.
            file.seek(max(self.start_bytes if self.start_bytes <= status.st_size else 0, status.st_size - _TAIL_BYTES))
            text = file.read(_TAIL_BYTES).decode(errors="replace")
        return read_failure((_VERDICT_LINE.split(text)[-1] if skip_explained else text).splitlines())
