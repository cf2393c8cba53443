"""Decide whether a log can belong to a recorded job."""

from gpuroom_core.postmortem.final_usage import measure_final_usage
from gpuroom_core.units import GIB
from gpuroom_core.wire.failure import Failure
from gpuroom_core.wire.report import Ending


def figures_agree(failure: Failure | None, ending: Ending | None) -> bool | None:
    """None if the error or the recording has no figures to compare."""
    if failure is None or ending is None or not failure.total_bytes or not ending.device.total_bytes:
        return None
    if abs(failure.total_bytes - ending.device.total_bytes) > max(GIB, ending.device.total_bytes / 16):
        return False
    final, peak_bytes = measure_final_usage(ending), ending.process.peak_bytes
    if failure.own_bytes is None or not peak_bytes or final is None:
        return None
    tolerance_bytes = max(GIB, failure.total_bytes / 10)
    if abs(failure.own_bytes - final.own_bytes) <= tolerance_bytes:
        return True
    # The last allocations can be too quick for the recording, so a larger figure in the error proves nothing.
    return False if failure.own_bytes < final.own_bytes / 2 - tolerance_bytes else None
