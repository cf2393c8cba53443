"""A stderr that cannot fail and cannot block for long, so that it never changes or delays an exit status."""

import _thread
import io
import os
import select
import signal
import sys
from collections import deque
from typing import Any

_WAIT_S = 2.0
_MAX_WAITING_MESSAGES = 100


def make_stderr_safe() -> None:
    # If a standard stream is closed, the next socket or file would get its number, and our messages with it. The
    # placeholders are closed when a job starts, so the job finds the streams as the caller left them.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    encoding = sys.stderr.encoding if sys.stderr else "utf-8"
    sys.stderr = io.TextIOWrapper(_Stream(), encoding, "backslashreplace", write_through=True)


class _Stream(io.RawIOBase):
    """Writes on a thread. The job shares the descriptor's flags, so it must not be made non-blocking."""

    name = "<stderr>"

    def __init__(self) -> None:
        self._lock = _thread.allocate_lock()
        self._waiting: deque[bytes] = deque(maxlen=_MAX_WAITING_MESSAGES)
        self._writing: _thread.LockType | None = None  # locked until the thread has written all that waits
        self._is_stuck = False

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2

    def isatty(self) -> bool:
        return os.isatty(2)

    def write(self, data: Any) -> int:
        with self._lock:
            self._waiting.append(bytes(data))
            writing = self._writing = self._writing or self._start_thread()
        if writing and not self._is_stuck:
            if writing.acquire(timeout=_WAIT_S):
                writing.release()
            else:
                self._is_stuck = True
        return len(data)

    def _start_thread(self) -> "_thread.LockType | None":
        writing = _thread.allocate_lock()
        writing.acquire()
        # The thread inherits this mask. It can outlast the call, and must not take a signal that is meant for the job.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            _thread.start_new_thread(self._write_all, (writing,))
        except RuntimeError:  # The process may start no more threads. The message waits for the next try.
            return None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return writing

    def _write_all(self, writing: "_thread.LockType") -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._writing, self._is_stuck = None, False
                    writing.release()
                    return
                message = self._waiting.popleft()
            _write(message)


def _write(message: bytes) -> None:
    while message:
        try:
            message = message[os.write(2, message) :]
        except BlockingIOError:  # The job or the caller has made the descriptor non-blocking.
            select.select([], [2], [])
        except OSError:
            return
