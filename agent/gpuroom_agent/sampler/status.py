"""The shared memory between the sampler process and its supervisor."""

import mmap

from gpuroom_core.wire.report import MAX_GPUS

# Used in place of a GPU index: the child is not in a driver call, or is in a call that is not about one GPU.
OUTSIDE, WHOLE_DRIVER = -2, -1


class SamplerStatus:
    """The child records here which GPU it is reading, so that the supervisor knows which GPU caused a hang or crash."""

    SIZE_BYTES = 4 * (3 + MAX_GPUS)

    def __init__(self, descriptor: int) -> None:
        self._cells = memoryview(mmap.mmap(descriptor, self.SIZE_BYTES)).cast("i")

    def enter(self, index: int) -> None:
        cells = self._cells
        cells[0], cells[1] = index, (cells[1] + 1) & 0xFFFFFF

    def position(self) -> tuple[int, int]:
        """The GPU index (or OUTSIDE, or WHOLE_DRIVER), and a count that changes as long as calls return."""
        return self._cells[0], self._cells[1]

    def request_exit(self) -> None:
        self._cells[2] = 1

    def is_exit_requested(self) -> bool:
        return bool(self._cells[2])

    def set_skipped(self, index: int, skipped: bool) -> None:
        self._cells[3 + index] = skipped

    def skipped(self, index: int) -> bool:
        return bool(self._cells[3 + index])
