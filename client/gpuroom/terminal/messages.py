"""What commands print besides their result."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import msgspec

from gpuroom_agent.drivers.nvidia.limits import SLOW_START_NOTE
from gpuroom_core.text import printable

_redirected: ContextVar[Callable[[str], object] | None] = ContextVar("redirected", default=None)


def print_stderr(message: str, *details: str) -> None:
    """Uses one write, because many launches may share a terminal. Errors are ignored, so that they cannot end a job."""
    lines = [f"gpuroom: {printable(message)}", *(f"  {printable(detail)}" for detail in details)]
    with contextlib.suppress(OSError, AttributeError):
        if write := _redirected.get():
            write("\n".join(lines) + "\n")
            return
        sys.stderr.write("\n".join(lines) + "\n")
        sys.stderr.flush()


@contextlib.contextmanager
def messages_to(write: Callable[[str], object]) -> Iterator[None]:
    """Redirect `print_stderr`, also in the threads that `start_thread` starts. Each job of a queue has its own log."""
    token = _redirected.set(write)
    try:
        yield
    finally:
        _redirected.reset(token)


@functools.cache
def print_slow_start_once() -> None:
    print_stderr(SLOW_START_NOTE)


def print_json(body: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(body)) + b"\n")


def start_logging() -> None:
    import logging  # Imported here because `pick` does not need it.

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    for package in ("gpuroom", "gpuroom_agent", "gpuroom_service"):
        logging.getLogger(package).setLevel(logging.INFO)
