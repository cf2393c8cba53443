"""Send the probe's records to whoever listens, and keep the probe's own failures away from the job."""

from __future__ import annotations

import os
from time import monotonic

TYPE_CHECKING = False  # Importing `typing` would double the probe's cost at Python's start.
if TYPE_CHECKING:
    from typing import Any, Callable

    Record = dict[str, Any]

listeners: list[Callable[[Record], None]] = []
_failed_steps: set[str] = set()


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
