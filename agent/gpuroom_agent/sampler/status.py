"""The shared memory between the sampler process and its supervisor."""

import mmap
from time import monotonic
from typing import NamedTuple

# Used in place of a GPU index: the child is not in a driver call, or is in a call that is not about one GPU.
OUTSIDE, WHOLE_DRIVER = -2, -1
_TARGET, _SINCE, _INIT_S, _OPEN_S, _EXIT = range(5)


class StartTimes(NamedTuple):
    """How long the steps of a start took. None until such a step has returned."""

    init_s: float | None
    slowest_open_s: float | None


class SamplerStatus:
    """The child records here which GPU it is reading, so that the supervisor knows which GPU caused a hang or crash.

    Times are `time.monotonic()`, which all processes share. It stops during suspend, so that is not taken for a hang.
    """

    SIZE_BYTES = 5 * 8

    def __init__(self, descriptor: int) -> None:
        self._cells = memoryview(mmap.mmap(descriptor, self.SIZE_BYTES)).cast("d")

    def enter(self, target: int) -> None:
        # The time is written first and read last, so that a long call is never put down to the next GPU.
        cells = self._cells
        cells[_SINCE] = monotonic()
        cells[_TARGET] = target

    def begin_call(self) -> None:
        self._cells[_SINCE] = monotonic()

    def current_call(self) -> tuple[int, float]:
        """The GPU's index (or OUTSIDE, or WHOLE_DRIVER), and when the call began."""
        return int(self._cells[_TARGET]), self._cells[_SINCE]

    def note_init(self, took_s: float) -> None:
        self._cells[_INIT_S] = took_s

    def note_open(self, took_s: float) -> None:
        self._cells[_OPEN_S] = max(self._cells[_OPEN_S], took_s)

    def start_times(self) -> StartTimes:
        return StartTimes(self._cells[_INIT_S] or None, self._cells[_OPEN_S] or None)

    def request_exit(self) -> None:
        self._cells[_EXIT] = 1

    def is_exit_requested(self) -> bool:
        return bool(self._cells[_EXIT])
