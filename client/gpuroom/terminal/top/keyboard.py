"""Read single keys, and restore the terminal's settings afterwards."""

import os
import re
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

Key = Literal[
    "quit",
    "up",
    "down",
    "page_up",
    "page_down",
    "home",
    "end",
    "processes",
    "mine",
    "next_sort",
    "previous_sort",
    "reverse",
    "help",
]

# Terminals send different sequences for the arrows, Home and End.
_SEQUENCES: dict[Key, tuple[bytes, ...]] = {
    "quit": (b"q", b"Q"),
    "up": (b"k", b"\x1b[A", b"\x1bOA"),
    "down": (b"j", b"\x1b[B", b"\x1bOB"),
    "page_up": (b"b", b"\x1b[5~"),
    "page_down": (b" ", b"\x1b[6~"),
    "home": (b"g", b"\x1b[H", b"\x1bOH", b"\x1b[1~"),
    "end": (b"G", b"\x1b[F", b"\x1bOF", b"\x1b[4~"),
    "processes": (b"p",),
    "mine": (b"m",),
    "next_sort": (b"s",),
    "previous_sort": (b"S",),
    "reverse": (b"r",),
    "help": (b"?", b"h"),
}
_KEYS = {sequence: key for key, sequences in _SEQUENCES.items() for sequence in sequences}
_PRESS = re.compile(rb"\x1b[\[O][0-9;]*.|.")


@contextmanager
def keyboard() -> Iterator[Callable[[float], list[Key]]]:
    """Yields a function that waits for up to the given number of seconds, and returns the keys that were pressed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Ignore Ctrl-Z, which would leave the shell on the alternate screen with no cursor.
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)
    if not (sys.stdin and sys.stdin.isatty()):
        yield _wait
        return
    before = termios.tcgetattr(sys.stdin)
    try:
        tty.setcbreak(sys.stdin)
        yield _read
    finally:
        with suppress(termios.error):  # The terminal has been closed.
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def _read(wait_s: float) -> list[Key]:
    if not select.select([sys.stdin], [], [], wait_s)[0]:
        return []
    try:
        typed = os.read(sys.stdin.fileno(), 1024)
    except OSError:
        typed = b""
    return [_KEYS[press] for press in _PRESS.findall(typed) if press in _KEYS] if typed else ["quit"]


def _wait(wait_s: float) -> list[Key]:
    time.sleep(wait_s)
    return []
