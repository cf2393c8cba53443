"""Decide when to list a GPU's processes. On a real driver, a list costs hundreds of times more than a memory read."""

import os
from collections.abc import Callable

from gpuroom_core.units import MIB
from gpuroom_core.wire.report import PEAK_WINDOW_S

JUMP_BYTES = 64 * MIB
_LIST_WHILE_MOVING_S = 1.0
_LIST_AT_REST_S = 5.0


def _exists(pid: int) -> bool:
    return os.access(f"/proc/{pid}", os.F_OK)


class ListingSchedule:
    """List at once when memory jumps to a new high or a process has exited, every second while memory changes, and
    otherwise every five seconds.
    """

    def __init__(self, exists: Callable[[int], bool] = _exists) -> None:
        self.follows_changes = True  # if not, only a jump leads to an earlier list
        self.jumped = False
        self.listed_at = self._high_at = -_LIST_AT_REST_S
        self.pids: set[int] | None = None  # of the last list
        self._moved = False
        self._high_bytes = 0  # the highest use at which a list was recently read
        self._exists, self._listed_bytes, self._fell = exists, 0, False
        self._visible_pids: list[int] = []  # A container does not see the processes of the host.

    def memory_changed(self, used_bytes: int) -> None:
        self._moved, self.jumped = self.follows_changes, used_bytes > self._high_bytes + JUMP_BYTES
        self._fell = self.follows_changes and used_bytes < self._listed_bytes - JUMP_BYTES

    def is_due(self, now: float) -> bool:
        # An ended job's room is free only once a list shows that. Asking the kernel does not load the driver.
        if self._fell and not all(map(self._exists, self._visible_pids)):
            self._visible_pids = list(filter(self._exists, self._visible_pids))
            self.jumped = True
        return self.jumped or now - self.listed_at >= (_LIST_WHILE_MOVING_S if self._moved else _LIST_AT_REST_S)

    def listed(self, now: float, used_bytes: int, pids: set[int] | None) -> None:
        emptied = used_bytes < JUMP_BYTES
        if used_bytes >= self._high_bytes or emptied or pids != self.pids or now - self._high_at > PEAK_WINDOW_S / 2:
            self._high_bytes, self._high_at = used_bytes, now
        if pids != self.pids:
            self._visible_pids = list(filter(self._exists, pids or ()))
        self._listed_bytes, self._fell = used_bytes, False
        self.listed_at, self.pids, self.jumped, self._moved = now, pids, False, False
