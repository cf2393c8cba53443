"""What commands print besides their result."""

import contextlib
import sys

import msgspec

from gpuroom_core.text import printable


def print_stderr(message: str, *details: str) -> None:
    """To stderr, in one write, since many launches may share a terminal. A closed stderr must not end a job."""
    lines = [f"gpuroom: {printable(message)}", *(f"  {printable(detail)}" for detail in details)]
    with contextlib.suppress(OSError, AttributeError):
        sys.stderr.write("\n".join(lines) + "\n")
        sys.stderr.flush()


def print_json(body: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(body)) + b"\n")


def start_logging() -> None:
    import logging  # `pick` does without it.

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    for package in ("gpuroom", "gpuroom_agent", "gpuroom_service"):
        logging.getLogger(package).setLevel(logging.INFO)
