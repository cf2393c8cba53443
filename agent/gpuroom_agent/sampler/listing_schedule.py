"""Decide when to list a GPU's processes. On a real driver, a list costs hundreds of times more than a memory read."""

import os
from collections.abc import Callable

from gpuroom_agent.sampler.jump_level import JUMP_BYTES, JumpLevel

_LIST_WHILE_MOVING_S = 1.0
_LIST_WHILE_ALWAYS_MOVING_S = 2.0
_LIST_AT_REST_S = 5.0
# After this many lists in a row with the same processes and moving memory, that is the GPU's normal state.
_MOVES_IN_A_ROW = 10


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
        self.listed_at = -_LIST_AT_REST_S
        self.pids: set[int] | None = None  # of the last list
        self._jump_level, self._moved, self._moves = JumpLevel(), False, 0
        self._moving_every_s = _LIST_WHILE_MOVING_S
        self.fell = False  # memory is well below its level at the last list, so a process may have exited
        self._exists, self._exit_checks, self._listed_bytes = exists, 0, 0
        self._visible_pids: list[int] = []  # A container does not see the processes of the host.

    def memory_changed(self, used_bytes: int) -> None:
        self._moved = self.follows_changes
        self.fell = self.follows_changes and used_bytes < self._listed_bytes - JUMP_BYTES
        if used_bytes > self._jump_level.jump_above_bytes:
            self.urgent = True
            self.is_news |= used_bytes > self._jump_level.news_above_bytes

    def check_for_exit(self) -> None:
        """An ended job's room is free only once a list shows that. Asking the kernel does not load the driver."""
        # Memory that never rests falls all the time, so there it is enough to ask at every third reading.
        self._exit_checks += 1
        if self._moves >= _MOVES_IN_A_ROW and self._exit_checks % 3:
            return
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
        if used_bytes < JUMP_BYTES or pids != self.pids:
            self._jump_level.start_again(now, used_bytes)
        else:
            self._jump_level.listed(now, used_bytes, self._moving_every_s / max(0.1, now - self.listed_at))
        if pids != self.pids:
            self._visible_pids = list(filter(self._exists, pids or ()))
        self._listed_bytes, self.fell = used_bytes, False
        self.listed_at, self.pids, self.urgent, self.is_news, self._moved = now, pids, False, False, False
