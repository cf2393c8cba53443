"""Reports that the server has not yet acknowledged, on disk, in bounded space.

Spool format 1: one file per report, NUMBER.json, holding the body of `POST reports` without the reading.
"""

import threading
from itertools import islice
from pathlib import Path

import msgspec

from gpuroom_agent.private_files import make_private_folder, write_private
from gpuroom_core.units import MIB
from gpuroom_core.wire.report import FORMAT_VERSION, Batch, Report

DEFAULT_LIMIT_BYTES = 256 * MIB
_BLOCK_BYTES = 4096
_UNREADABLE = (OSError, ValueError, RecursionError, msgspec.DecodeError)


class _Header(msgspec.Struct):
    version: int


class Spool:
    def __init__(self, folder: Path, limit_bytes: int = DEFAULT_LIMIT_BYTES, dropped: int = 0) -> None:
        self.dropped = dropped
        self._folder, self._limit_bytes = make_private_folder(folder), limit_bytes
        self._lock = threading.RLock()
        files = {int(path.stem): path for path in folder.glob("*.json") if path.stem.isascii() and path.stem.isdigit()}
        self._sizes_bytes = {number: _disk_usage_bytes(files[number].stat().st_size) for number in sorted(files)}
        self._total_bytes = sum(self._sizes_bytes.values())
        self._last_number = max(files, default=0)

    def __len__(self) -> int:
        return len(self._sizes_bytes)

    def put(self, report: Report) -> int | None:
        """Returns the report's number, or None if the write failed. A full spool drops its oldest reports."""
        body = msgspec.json.encode(Batch(FORMAT_VERSION, [msgspec.structs.replace(report, reading=None, ledger=None)]))
        with self._lock:
            while self._sizes_bytes and self._total_bytes + _disk_usage_bytes(len(body)) > self._limit_bytes:
                self.drop(next(iter(self._sizes_bytes)))
            self._last_number += 1
            try:
                write_private(self._path(self._last_number), body)
            except OSError:
                return None
            self._sizes_bytes[self._last_number] = _disk_usage_bytes(len(body))
            self._total_bytes += _disk_usage_bytes(len(body))
            return self._last_number

    def oldest(self, count: int, limit_bytes: int) -> dict[int, Report]:
        """Files that cannot be read, as after a power cut or a downgrade, are dropped."""
        reports: dict[int, Report] = {}
        with self._lock:
            for number in list(islice(self._sizes_bytes, count)):
                limit_bytes -= self._sizes_bytes[number]
                if reports and limit_bytes < 0:
                    break
                try:
                    batch = msgspec.json.decode(self._path(number).read_bytes(), type=Batch)
                    if batch.version <= FORMAT_VERSION:
                        (reports[number],) = batch.reports
                        continue
                except _UNREADABLE:
                    pass
                self.drop(number)
        return reports

    def remove(self, number: int) -> None:
        with self._lock:
            self._total_bytes -= self._sizes_bytes.pop(number, 0)
            self._path(number).unlink(missing_ok=True)

    def drop(self, number: int | None) -> None:
        """Discard a report, and count it. A newer release's file stays on disk, so that that release can send it."""
        with self._lock:
            self.dropped += 1
            if number is None:
                return
            if self._is_newer(number):
                self._total_bytes -= self._sizes_bytes.pop(number, 0)
            else:
                self.remove(number)

    def _is_newer(self, number: int) -> bool:
        try:
            return msgspec.json.decode(self._path(number).read_bytes(), type=_Header).version > FORMAT_VERSION
        except _UNREADABLE:
            return False

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:012d}.json"


def _disk_usage_bytes(size_bytes: int) -> int:
    return -(-size_bytes // _BLOCK_BYTES) * _BLOCK_BYTES
