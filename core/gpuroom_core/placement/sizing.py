"""Estimate the memory to request from the peaks of earlier runs."""

import math
from collections.abc import Sequence

from gpuroom_core.placement.room import margin_bytes
from gpuroom_core.units import GIB, MIB, MINUTE_S
from gpuroom_core.wire.api import Run

RUNS_CONSIDERED = 5
_HEADROOM = 1.1
# A run that lasted this long shows how much memory the command needs, even if it did not finish.
_LONG_ENOUGH_S = 10 * MINUTE_S


def size_to_ask_bytes(peak_bytes: int) -> int:
    step_bytes = GIB if peak_bytes > 8 * GIB else 256 * MIB
    return math.ceil(peak_bytes * _HEADROOM / step_bytes) * step_bytes


def largest_mem_bytes(usable_bytes: int) -> int:
    """The largest `--mem` that an empty GPU can grant, rounded down to a size that is easy to type."""
    return (usable_bytes - margin_bytes(usable_bytes)) // (256 * MIB) * 256 * MIB


def advise_size(needed_bytes: int, usable_bytes: int | None, *, is_lower_bound: bool) -> str:
    """What to ask for next time. It never names a size that these GPUs would refuse."""
    size_bytes, at_least = size_to_ask_bytes(needed_bytes), "at least " * is_lower_bound
    if usable_bytes and needed_bytes > usable_bytes:
        return "As it is, the job needs a larger GPU."
    if usable_bytes and size_bytes > largest_mem_bytes(usable_bytes):
        return "Next time ask for a whole GPU, with --exclusive."
    return f"Next time ask for {at_least}--mem {as_mem_flag(size_bytes)}."


def as_mem_flag(size_bytes: int) -> str:
    return f"{size_bytes / GIB:g}G" if size_bytes >= GIB else f"{size_bytes // MIB}M"


def learned_peak_bytes(runs: Sequence[Run]) -> int | None:
    """The highest peak of the latest runs (newest first), or None if they do not show what the command needs.

    A run that failed early or ran out of memory peaked below its real need. It can raise the estimate, but is not
    enough for one.
    """
    measured = [run for run in runs if run.peak_bytes][:RUNS_CONSIDERED]
    representative = [run for run in measured if run.exit_status == 0 or run.duration_seconds >= _LONG_ENOUGH_S]
    if not representative or measured[0].out_of_memory:
        return None
    return max(run.peak_bytes or 0 for run in measured)
