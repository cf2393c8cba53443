"""Keep glibc from holding on to memory in a queue's process, which can last for weeks."""

import contextlib
import ctypes

from gpuroom_core.units import KIB

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def keep_heap_small() -> None:
    with contextlib.suppress(AttributeError):  # Other C libraries do not have these settings.
        set_option = ctypes.CDLL(None).mallopt
        # The hash of each command takes 16 MiB. By default, such a block is kept once it has been needed twice.
        set_option(_M_MMAP_THRESHOLD, 128 * KIB)
        # Each running job has threads, and each thread would get a heap of its own.
        set_option(_M_ARENA_MAX, 1)
