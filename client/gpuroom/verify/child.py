"""Talk in lines to a child process that uses the driver, and so can block for ever."""

import contextlib
import os
import select
import subprocess
from collections.abc import Mapping, Sequence


class Child:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        self._process = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | dict(environment or {}),
        )
        assert self._process.stdin and self._process.stdout
        self.pid, self._input, self._output = self._process.pid, self._process.stdin, self._process.stdout
        self._unread, self.has_ended = b"", False

    def send(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._input.write(f"{line}\n".encode())

    def read_line(self) -> str | None:
        """None if no whole line has arrived. It does not wait."""
        while not self.has_ended and select.select([self._output], [], [], 0)[0]:
            data = self._output.read(1 << 16)
            self._unread, self.has_ended = self._unread + data, not data
        if b"\n" not in self._unread:
            return None
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode(errors="replace")

    def end_input(self) -> None:
        self._input.close()

    def close(self) -> None:
        """A child that does not exit is killed, and not waited for."""
        self.end_input()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._process.kill()
        self._output.close()
