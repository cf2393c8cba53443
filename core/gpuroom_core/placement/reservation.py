"""Which GPUs a waiting claim reserves, and for how long. They are always on one node."""

from collections.abc import Sequence
from itertools import accumulate

from gpuroom_core.placement.backfill import backfill_bytes, spare_bytes
from gpuroom_core.placement.choice import excluded, has_room, linked_first, needs_whole_gpu
from gpuroom_core.placement.queue import Queue
from gpuroom_core.placement.room import GpuCapacity, NodeCapacity
from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire.claim import Claim, PlacementRequest

PATIENCE_S = 30 * MINUTE_S
# These end when the GPU's job ends. Every other reason why a GPU is unavailable lasts until a person mends it.
_TAKEN_CODES = ("claimed_exclusively", "exclusive_process")


def max_reserving_claims(gpus: int) -> int:
    """Only the first claims in the queue reserve GPUs. If all did, room that fits a smaller job would stay unused."""
    return max(2, gpus // 16)


def reserve(claim: Claim, nodes: Sequence[NodeCapacity], queue: Queue, now: float) -> tuple[str, ...]:
    """The UUIDs of the GPUs on which later jobs must leave room for this claim. `queue` has the claims ahead of it."""
    request = claim.request
    if all(node.unavailable for node in nodes):
        return claim.reserved  # a node that misses some reports must not cost the claim its GPUs
    pools = [(node, could_serve(request, node)) for node in nodes if not node.unavailable]
    uuids = {uuid for _, pool in pools for uuid in pool}
    ahead = [other for other in queue.reserving if not uuids.isdisjoint(other.reserved)]
    untaken = uuids.difference(*(other.reserved for other in ahead))
    if ahead and (len(ahead) >= max_reserving_claims(len(uuids)) or len(untaken) <= request.count):
        return ()
    options = [
        _best_gpus(claim, [each for each in queue.left_on(node).gpus if each.gpu.device.uuid in untaken], now)
        for node, pool in pools
        if len(untaken.intersection(pool)) >= request.count
    ]
    best = max(options, key=lambda gpus: _rank(claim, gpus[-1], now), default=[])
    if blocked := [capacity for capacity in best if not _fits_after_claims_end(request, capacity)]:
        # Memory without a claim may stay for ever, as a desktop's does. Then no GPU is worth keeping.
        best = blocked if now - claim.created_at < PATIENCE_S else []
    elif overdue := [capacity for capacity in best if _has_overdue_job(claim, capacity, now)]:
        best = overdue
    return tuple(capacity.gpu.device.uuid for capacity in best)


def could_serve(request: PlacementRequest, node: NodeCapacity) -> list[str]:
    """The UUIDs of the GPUs that can serve the request, now or when their jobs have ended."""
    return [
        capacity.gpu.device.uuid
        for capacity in node.gpus
        if (not capacity.unavailable or capacity.unavailable.code in _TAKEN_CODES)
        and not excluded(request, node, capacity)
    ]


def _best_gpus(claim: Claim, gpus: list[GpuCapacity], now: float) -> list[GpuCapacity]:
    """The best is first."""
    count = claim.request.count
    gpus.sort(key=lambda capacity: _rank(claim, capacity, now), reverse=True)
    if count == 1 or any(capacity.gpu.device.uuid in claim.reserved for capacity in gpus):
        return gpus[:count]
    promising = [capacity for capacity in gpus if _fits_after_claims_end(claim.request, capacity)]
    return linked_first(promising if len(promising) >= count else gpus, count)


def _rank(claim: Claim, capacity: GpuCapacity, now: float) -> tuple[int, ...]:
    """A claim keeps its GPU until another has room. If it moved to each that is closer, it might move for ever."""
    request, device = claim.request, capacity.gpu.device
    return (
        _fits_after_claims_end(request, capacity),
        not _has_overdue_job(claim, capacity, now),
        has_room(request, capacity),
        device.uuid in claim.reserved,
        -_endings_needed(request, capacity),
        # Nobody knows which job ends first, so take the GPU on which the least room must stay unused meanwhile.
        backfill_bytes(request, capacity) - (capacity.room_bytes or 0),
        device.index,
    )


def _endings_needed(request: PlacementRequest, capacity: GpuCapacity) -> int:
    """The fewest jobs that must end before the request fits."""
    excess_bytes = capacity.held_bytes - spare_bytes(request, capacity)
    freed_bytes = accumulate(sorted(capacity.jobs_bytes, reverse=True), initial=0)
    return sum(freed < excess_bytes for freed in freed_bytes)


def _fits_after_claims_end(request: PlacementRequest, capacity: GpuCapacity) -> bool:
    if capacity.busy_unclaimed and needs_whole_gpu(request, capacity):
        return False
    return capacity.unclaimed_bytes <= spare_bytes(request, capacity)


def _has_overdue_job(claim: Claim, capacity: GpuCapacity, now: float) -> bool:
    """Whether a job on this GPU has run too long for a claim to keep its other whole GPUs empty.

    The claim waits for each job as long as it had waited when the job started. So no single job keeps GPUs empty
    without a bound. And the claim is not starved: once it has waited longer than jobs run, no new job becomes overdue.
    """
    if claim.request.count == 1 or not needs_whole_gpu(claim.request, capacity):
        return False
    for job in capacity.claims:
        waited_before_s = max(0.0, (job.granted_at or job.created_at) - claim.created_at)
        if now - claim.created_at >= waited_before_s + max(PATIENCE_S, waited_before_s):
            return True
    return False
