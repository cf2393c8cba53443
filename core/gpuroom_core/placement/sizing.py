"""Estimate the memory to request from the peaks of earlier runs, or from a failed attempt."""

import math
from collections.abc import Sequence

from gpuroom_core.placement.room import margin_bytes
from gpuroom_core.units import GIB, MIB, MINUTE_S
from gpuroom_core.wire.api import Run

RUNS_CONSIDERED = 5
_HEADROOM = 1.1
# `--limit` keeps more for the CUDA context than a small context takes.
_MIN_HEADROOM_BYTES = 256 * MIB
# A run that lasted this long shows how much memory the command needs, even if it did not finish.
_LONG_ENOUGH_S = 10 * MINUTE_S
# One retry is enough for a job whose tensors are half as large again as its request. The rest is for its CUDA context
# and PyTorch's cache. The smaller steps are for a job that would otherwise have to wait for a whole GPU.
_RETRY_GROWTHS = (1.75, 1.5, 1.25)


def size_to_ask_bytes(peak_bytes: int) -> int:
    return _round_up_bytes(max(peak_bytes * _HEADROOM, peak_bytes + _MIN_HEADROOM_BYTES), is_large=peak_bytes > 8 * GIB)


def retry_size_bytes(asked_bytes: int, needed_bytes: int, usable_bytes: int) -> int | None:
    """The `--mem` for the attempt after an OOM, or None if a GPU of this size cannot give the job more.

    `needed_bytes` is what the job held plus the request that was refused. The job was cut off there, so it is only a
    lower bound. A result that equals `usable_bytes` means the whole GPU, which only `--exclusive` can get.
    """
    if needed_bytes < asked_bytes:  # The request was large enough, and another process took the room.
        return min(asked_bytes, usable_bytes) if needed_bytes <= usable_bytes else None
    if needed_bytes > usable_bytes or asked_bytes >= usable_bytes:
        return None
    grown_bytes = (_round_up_bytes(asked_bytes * growth, is_large=asked_bytes > 8 * GIB) for growth in _RETRY_GROWTHS)
    sizes_bytes = (max(grown, size_to_ask_bytes(needed_bytes)) for grown in grown_bytes)
    return next((size for size in sizes_bytes if size <= largest_mem_bytes(usable_bytes)), usable_bytes)


def _round_up_bytes(size_bytes: float, *, is_large: bool) -> int:
    step_bytes = GIB if is_large else 256 * MIB
    return math.ceil(size_bytes / step_bytes) * step_bytes


def largest_mem_bytes(usable_bytes: int) -> int:
    """The largest `--mem` that an empty GPU can grant, rounded down to a size that is easy to type."""
    return (usable_bytes - margin_bytes(usable_bytes)) // (256 * MIB) * 256 * MIB


def advise_size(needed_bytes: int, usable_bytes: int | None, *, is_lower_bound: bool) -> str:
    """What to ask for next time. It never names a size that these GPUs would refuse."""
    size_bytes, at_least = size_to_ask_bytes(needed_bytes), "at least " * is_lower_bound
    if usable_bytes and needed_bytes > usable_bytes:
        return "As it is, the job needs a larger GPU."
    if usable_bytes and needed_bytes * _HEADROOM > largest_mem_bytes(usable_bytes):
        return "Next time ask for a whole GPU, with --exclusive."
    size_bytes = min(size_bytes, largest_mem_bytes(usable_bytes)) if usable_bytes else size_bytes
    return f"Next time ask for {at_least}--mem {as_mem_flag(size_bytes)}."


def as_mem_flag(size_bytes: int) -> str:
    return f"{size_bytes / GIB:g}G" if size_bytes >= GIB else f"{size_bytes // MIB}M"


def shows_need(exit_status: int | None, duration_s: float) -> bool:
    """A run that was stopped early, or failed early, may not have reached its peak."""
    return exit_status == 0 or duration_s >= _LONG_ENOUGH_S


def learned_peak_bytes(runs: Sequence[Run]) -> int | None:
    """The highest peak of the latest runs (newest first), or None if they do not show what the command needs.

    A run that failed early or ran out of memory peaked below its real need. It can raise the estimate, but is not
    enough for one.
    """
    measured = [run for run in runs if run.peak_bytes][:RUNS_CONSIDERED]
    if not any(shows_need(run.exit_status, run.duration_seconds) for run in measured) or measured[0].out_of_memory:
        return None
    return max(run.peak_bytes or 0 for run in measured)
