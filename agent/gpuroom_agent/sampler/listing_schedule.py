"""Decide when to list a GPU's processes. On a real driver, a list costs hundreds of times more than a memory read."""

import os
from collections.abc import Callable

from gpuroom_core.units import MIB
from gpuroom_core.wire.report import PEAK_WINDOW_S

JUMP_BYTES = 64 * MIB
_LIST_WHILE_MOVING_S = 1.0
_LIST_WHILE_ALWAYS_MOVING_S = 2.0
_LIST_AT_REST_S = 5.0
# After this many lists in a row with the same processes and moving memory, that is the GPU's normal state.
_MOVES_IN_A_ROW = 10
# After this many lists in a row at new highs, memory is rising steadily, and a rise at that pace is no jump.
_JUMPS_IN_A_ROW = 3


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)  # It needs no permission, and is cheaper than a look into /proc.
    except ProcessLookupError:
        return False
    except PermissionError:  # A security module can refuse it.
        pass
    return True


class ListingSchedule:
    """List at once when memory jumps to a new high or a process has exited, every second while memory changes (every
    two if it never rests), and otherwise every five seconds.
    """

    def __init__(self, exists: Callable[[int], bool] = _exists) -> None:
        self.follows_changes = True  # if not, only a jump leads to an earlier list
        self.urgent = False  # a list is due at once
        self.is_news = False  # that list must also be sent at once, as it is no return to a level of the last minute
        self.listed_at = self._high_at = -_LIST_AT_REST_S
        self.pids: set[int] | None = None  # of the last list
        self._moved = False
        self._high_bytes = 0  # the highest use at which a list was recently read
        self._earlier_high_bytes = 0  # what that was before it expired
        self._jump_bytes, self._rises, self._moves = JUMP_BYTES, 0, 0
        self._moving_every_s = _LIST_WHILE_MOVING_S
        self.fell = False  # memory is well below its level at the last list, so a process may have exited
        self._exists, self._listed_bytes = exists, 0
        self._visible_pids: list[int] = []  # A container does not see the processes of the host.

    def memory_changed(self, used_bytes: int) -> None:
        self._moved = self.follows_changes
        self.fell = self.follows_changes and used_bytes < self._listed_bytes - JUMP_BYTES
        if used_bytes > self._high_bytes + self._jump_bytes:
            self.urgent = True
            self.is_news |= used_bytes > self._earlier_high_bytes + JUMP_BYTES

    def check_for_exit(self) -> None:
        """An ended job's room is free only once a list shows that. Asking the kernel does not load the driver."""
        if self.fell and not all(map(self._exists, self._visible_pids)):
            self._visible_pids = list(filter(self._exists, self._visible_pids))
            self.urgent = self.is_news = True

    def is_due(self, now: float) -> bool:
        return self.urgent or now - self.listed_at >= (self._moving_every_s if self._moved else _LIST_AT_REST_S)

    def listed(self, now: float, used_bytes: int, pids: set[int] | None) -> None:
        # Lists can be rarer only if the kernel shows at once when one of the processes exits.
        sees_exits = len(self._visible_pids) == len(pids or ())
        self._moves = self._moves + 1 if self._moved and pids == self.pids and sees_exits else 0
        self._moving_every_s = _LIST_WHILE_ALWAYS_MOVING_S if self._moves >= _MOVES_IN_A_ROW else _LIST_WHILE_MOVING_S
        rise_bytes = used_bytes - self._high_bytes
        self._rises = self._rises + 1 if rise_bytes > JUMP_BYTES and pids == self.pids else 0
        # Half as much again as this pace adds until the next routine list, but at most twice the last rise.
        pace_bytes = round(rise_bytes * min(2.0, 1.5 * self._moving_every_s / max(0.1, now - self.listed_at)))
        self._jump_bytes = max(JUMP_BYTES, pace_bytes) if self._rises >= _JUMPS_IN_A_ROW else JUMP_BYTES
        emptied = used_bytes < JUMP_BYTES
        if emptied or pids != self.pids:
            self._earlier_high_bytes, self._high_bytes, self._high_at = 0, used_bytes, now
        elif rise_bytes >= 0:
            self._high_bytes, self._high_at = used_bytes, now
        elif now - self._high_at > PEAK_WINDOW_S / 2:
            self._earlier_high_bytes, self._high_bytes, self._high_at = self._high_bytes, used_bytes, now
        if pids != self.pids:
            self._visible_pids = list(filter(self._exists, pids or ()))
        self._listed_bytes, self.fell = used_bytes, False
        self.listed_at, self.pids, self.urgent, self.is_news, self._moved = now, pids, False, False, False
