"""How much of a reserved GPU later jobs can use without delaying the request that waits for it."""

from collections.abc import Sequence

from gpuroom_core.placement.choice import needed_bytes, needs_whole_gpu
from gpuroom_core.placement.room import GpuCapacity, margin_bytes
from gpuroom_core.wire.claim import PlacementRequest

# Sizes are added in this many steps, which is about 1 MiB for each step on an 80 GiB GPU.
_STEPS = 2**16


def spare_bytes(request: PlacementRequest, capacity: GpuCapacity) -> int:
    """The most that other jobs can hold on this GPU when the request starts."""
    usable_bytes = capacity.gpu.device.usable_bytes or 0
    margin = 0 if request.policy == "exclusive" else margin_bytes(usable_bytes)
    return usable_bytes - margin - needed_bytes(request, capacity)


def backfill_bytes(request: PlacementRequest, capacity: GpuCapacity) -> int:
    """The room that the waiting request will not need, in whatever order the present jobs end.

    The request starts as soon as the jobs that remain fit into the spare memory. So a later job delays it by nothing if
    it fits there beside the fullest set of jobs that can remain. It then counts as one of those jobs itself.
    """
    if needs_whole_gpu(request, capacity):
        return 0
    spare = spare_bytes(request, capacity)
    return max(0, min(capacity.room_bytes or 0, spare - _fullest_set_bytes(capacity.jobs_bytes, spare)))


def _fullest_set_bytes(sizes_bytes: Sequence[int], limit_bytes: int) -> int:
    """The largest sum of some of the sizes that is within the limit. Rounding can only make the answer too high."""
    if limit_bytes <= 0:
        return 0
    step_bytes = limit_bytes // _STEPS + 1
    within_limit = (2 << limit_bytes // step_bytes) - 1
    sums, rounded_off_bytes = 1, 0  # bit n of `sums` is set if some of the sizes add up to n steps
    for size_bytes in sizes_bytes:
        if size_bytes <= limit_bytes:
            sums |= (sums << size_bytes // step_bytes) & within_limit
            rounded_off_bytes += size_bytes % step_bytes
    return (sums.bit_length() - 1) * step_bytes + rounded_off_bytes
