"""Send the probe's records to whoever listens, and keep the probe's own failures away from the job."""

from __future__ import annotations

import os
from time import monotonic

from gpuroom_probe.json_text import to_json

TYPE_CHECKING = False  # Importing `typing` would double the probe's cost at Python's start.
if TYPE_CHECKING:
    from typing import Any, Callable

    Record = dict[str, Any]

listeners: list[Callable[[Record], None]] = []
_failed_steps: set[str] = set()
# A reader removes each file within a second. If the reader has been killed, at most this many files are left.
_KEPT_FILES = 600


def send(kind: str, **fields: object) -> None:
    rank = os.environ.get("RANK", "")
    known_rank = int(rank) if rank.isascii() and rank.isdecimal() and len(rank) < 9 else None
    for listener in listeners:
        listener({"type": kind, "pid": os.getpid(), "rank": known_rank, "at": monotonic(), **fields})


class Guard:
    """A block whose exceptions never reach the job. The first failure of each step is sent as a record."""

    def __init__(self, step: str) -> None:
        self._step = step

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        if self._step not in _failed_steps:
            _failed_steps.add(self._step)
            try:
                parts = vars(BaseException)["args"].__get__(error)  # The job's own errors can override `args`.
                text = next((part for part in parts if type(part) is str), "")
                send("problem", step=self._step, error=f"{type(error).__name__}: {text[:200]}")
            except Exception:
                pass
        return True


class FolderWriter:
    """Writes each record as a file. No descriptor stays open, because jobs fork, and some close all descriptors."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._paths: list[str] = []

    def __call__(self, record: Record) -> None:
        path = f"{self._folder}/{record['at']:020.9f}-{record['pid']}.json"
        draft, content = f"{path}.draft", to_json(record).encode()
        try:
            # Once the reader has removed the folder, another user could make one of that name and put links into it.
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                written_bytes = os.write(descriptor, content)
            except OSError:
                written_bytes = 0
            finally:
                os.close(descriptor)
            if written_bytes < len(content):
                os.unlink(draft)
                return
            os.replace(draft, path)
            self._paths.append(path)
            if len(self._paths) > _KEPT_FILES:
                os.unlink(self._paths.pop(0))
        except OSError:
            pass  # The reader has removed the file or the folder, or the disk is full.
