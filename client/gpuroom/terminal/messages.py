"""What commands print besides their result."""

import contextlib
import sys

import msgspec

from gpuroom_core.text import printable


def print_stderr(message: str, *details: str) -> None:
    """Uses one write, because many launches may share a terminal. Errors are ignored, so that they cannot end a job."""
    lines = [f"gpuroom: {printable(message)}", *(f"  {printable(detail)}" for detail in details)]
    with contextlib.suppress(OSError, AttributeError):
        sys.stderr.write("\n".join(lines) + "\n")
        sys.stderr.flush()


def print_json(body: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(body)) + b"\n")


def start_logging() -> None:
    import logging  # Imported here because `pick` does not need it.

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    for package in ("gpuroom", "gpuroom_agent", "gpuroom_service"):
        logging.getLogger(package).setLevel(logging.INFO)
