"""Learn what to ask for from the peaks of earlier runs."""

import math
from collections.abc import Sequence

from gpuroom_core.units import GIB, MIB, MINUTE_S
from gpuroom_core.wire.api import Run

RUNS_CONSIDERED = 5
_HEADROOM = 1.1
# A run that was interrupted after this long has shown its size, though it did not finish.
_LONG_ENOUGH_S = 10 * MINUTE_S


def size_to_ask_bytes(peak_bytes: int) -> int:
    step_bytes = GIB if peak_bytes > 8 * GIB else 256 * MIB
    return math.ceil(peak_bytes * _HEADROOM / step_bytes) * step_bytes


def as_mem_flag(size_bytes: int) -> str:
    return f"{size_bytes / GIB:g}G" if size_bytes >= GIB else f"{size_bytes // MIB}M"


def learned_peak_bytes(runs: Sequence[Run]) -> int | None:
    """The highest peak of the latest runs (newest first), or None if they do not show what the command needs.

    A run that failed early, or ran out of memory, peaked below its need: it can raise the figure but not set it.
    """
    measured = [run for run in runs if run.peak_bytes][:RUNS_CONSIDERED]
    telling = [run for run in measured if run.exit_status == 0 or run.duration_seconds >= _LONG_ENOUGH_S]
    if not telling or measured[0].out_of_memory:
        return None
    return max(run.peak_bytes or 0 for run in measured)
