"""Turn a signal into an exception while no job runs, so that a waiting claim is taken out of the queue."""

import signal
import time
from types import FrameType

_ENDING_SIGNALS = [
    signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU")
]
# `timeout` sends its signal twice, and the second must not stop the cleaning up. A later one does, if that hangs.
_SAME_REQUEST_S = 1.0


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__("Interrupted.")
        self.number, self.status = number, 128 + number


def interrupt_on_signals() -> None:
    """A signal that the caller ignores, as `nohup` does, stays ignored."""
    raised_at = float("-inf")

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal raised_at
        if time.monotonic() - raised_at > _SAME_REQUEST_S:
            raised_at = time.monotonic()
            raise Interrupted(number)

    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
