"""Save the running totals of usage at each report, so that a killed agent loses only the time since then.

The totals are sent about once a minute, and the whole state is too large to save more often than that.
"""

import logging
from pathlib import Path

import msgspec

from gpuroom_agent.private_files import write_private
from gpuroom_core.tracking.jobs import JobTracker
from gpuroom_core.wire.report import Report

log = logging.getLogger(__name__)


class SavedTotals(msgspec.Struct):
    """Totals format 1. The version is in the file's name."""

    instance: str
    jobs: JobTracker
    unreported: Report | None = None  # The server keeps the highest totals, so it is safe to send this twice.


class TotalsFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "totals1.msgpack"
        self._content = b""
        self._has_warned = False

    def load(self) -> SavedTotals | None:
        try:
            return msgspec.msgpack.decode(self._path.read_bytes(), type=SavedTotals)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, msgspec.DecodeError) as error:
            log.warning("Cannot read %s (%s). Up to a minute of usage is lost.", self._path, error)
            return None

    def save(self, totals: SavedTotals) -> None:
        """On a node without jobs nothing changes, and so nothing is written."""
        if (content := msgspec.msgpack.encode(totals)) == self._content:
            return
        try:
            write_private(self._path, content)
        except OSError as error:
            if not self._has_warned:
                log.warning("Cannot save %s: %s", self._path, error.strerror)
            self._has_warned = True
        else:
            self._content, self._has_warned = content, False
