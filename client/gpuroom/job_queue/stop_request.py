"""Note the signals that stop a queue, so that it can stop between two steps."""

import signal
import time
from types import FrameType

# `timeout` sends its signal twice, and that is one request.
_SAME_REQUEST_S = 1.0


class StopRequest:
    def __init__(self) -> None:
        """A queue outlives its terminal. SIGHUP is caught, because the jobs would inherit an ignored signal."""
        self.number: int | None = None
        self.is_repeated, self._first_at = False, 0.0
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If ignored, the jobs' exit statuses would be lost.
        signal.signal(signal.SIGHUP, lambda number, frame: None)
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.number is None:
            self.number, self._first_at = number, time.monotonic()
        self.is_repeated = time.monotonic() - self._first_at > _SAME_REQUEST_S
