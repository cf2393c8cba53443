"""Say how much of what the driver shows for a job is tensors, and how much is PyTorch's cache."""

from collections.abc import Iterator
from itertools import accumulate

from gpuroom_core.tracking.shape import slice_curve
from gpuroom_core.units import GIB, format_bytes
from gpuroom_core.wire.report import Curve
from gpuroom_core.wire.run_facts import AllocatorRecording

_SLICES = 240


def describe_cache(recording: AllocatorRecording) -> Iterator[str]:
    life, last_minute = recording.life, recording.last_minute
    reserved_bytes = max((high for _, _, high in life.reserved), default=0)
    if reserved_bytes < GIB:
        return
    yield (
        f"PyTorch reserved up to {format_bytes(reserved_bytes)}, all of which the driver counts as used. "
        f"At most {format_bytes(min(recording.peak_bytes, reserved_bytes))} of that was allocated to tensors."
    )
    allocated_swing_bytes = max(_swing_bytes(life.allocated), _swing_bytes(last_minute.allocated))
    reserved_swing_bytes = max(_swing_bytes(life.reserved), _swing_bytes(last_minute.reserved))
    if max(allocated_swing_bytes, reserved_swing_bytes) < reserved_bytes / 5:
        return
    if allocated_swing_bytes >= reserved_swing_bytes / 2:
        yield f"Its memory swings by {format_bytes(allocated_swing_bytes)} because live tensors are made and freed."
    else:
        yield (
            f"Its memory swings by {format_bytes(reserved_swing_bytes)} because PyTorch's cache is filled and emptied. "
            f"The tensors that stay alive change by only {format_bytes(allocated_swing_bytes)}."
        )


def _swing_bytes(curve: Curve) -> int:
    """One fall or one spike is not a swing, so both halves of the curve must have it."""
    values = [value for piece in slice_curve(curve, _SLICES) if piece for value in piece]
    return min(_deepest_trough_bytes(values[: len(values) // 2]), _deepest_trough_bytes(values[len(values) // 2 :]))


def _deepest_trough_bytes(values: list[int]) -> int:
    peaks_before, peaks_after = accumulate(values, max), reversed(list(accumulate(reversed(values), max)))
    return max(
        (min(*peaks) - value for value, *peaks in zip(values, peaks_before, peaks_after, strict=True)), default=0
    )


def describe_cache_now(allocated_bytes: int, reserved_bytes: int) -> str:
    return (
        f"PyTorch has reserved {format_bytes(reserved_bytes)}: {format_bytes(allocated_bytes)} is allocated to live "
        f"tensors, and {format_bytes(max(0, reserved_bytes - allocated_bytes))} is cache that it can use again."
    )
