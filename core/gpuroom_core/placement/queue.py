"""Fairness between waiting claims: oldest first, and small jobs cannot starve a large one."""

from collections.abc import Sequence

from msgspec import structs

from gpuroom_core.placement.choice import choose, excluded, granted_bytes, in_scope, linked_first, needed_bytes
from gpuroom_core.placement.claims import Claim, PlacementRequest
from gpuroom_core.placement.room import GpuCapacity, NodeCapacity, margin_bytes
from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire.faults import Fault

_WAIT_FOR_UNCLAIMED_S = 30 * MINUTE_S


def ask_again_s(position: int) -> float:
    """Claims far back in the queue renew less often, so that a large sweep does not overload the server."""
    return min(30.0, 1 + position / 10)


def after_queue(node: NodeCapacity, earlier: Sequence[Claim]) -> NodeCapacity:
    """The node's remaining capacity after each earlier waiting claim has taken or reserved its GPUs."""
    # Room only shrinks in this loop, so skip requests that are too large or equal to one that did not fit. This keeps a
    # long queue cheap.
    unmet: set[PlacementRequest] = set()
    max_free_bytes = _max_free_bytes(node)
    for claim in earlier:
        request = claim.request
        cannot_fit = (request.size is not None and request.size.fixed_bytes > max_free_bytes) or request in unmet
        if (cannot_fit and not claim.reserved) or not in_scope(request, node):
            continue
        reserved_fault = Fault("reserved", (claim.user or "someone",))
        if choice := choose(request, node):
            changed = {
                capacity.gpu.device.uuid: _after_grant(request, capacity, reserved_fault) for capacity in choice[1]
            }
        else:
            unmet.add(request)
            reserved = (capacity for capacity in node.gpus if capacity.gpu.device.uuid in claim.reserved)
            changed = {
                capacity.gpu.device.uuid: structs.replace(capacity, unavailable=capacity.unavailable or reserved_fault)
                for capacity in reserved
            }
        if changed:
            node = structs.replace(
                node, gpus=[changed.get(capacity.gpu.device.uuid, capacity) for capacity in node.gpus]
            )
            max_free_bytes = _max_free_bytes(node)
    return node


def _max_free_bytes(node: NodeCapacity) -> int:
    free = (
        (capacity.gpu.device.usable_bytes or 0) - capacity.held_bytes
        for capacity in node.gpus
        if not capacity.unavailable
    )
    return max(free, default=0)


def _after_grant(request: PlacementRequest, capacity: GpuCapacity, reserved_fault: Fault) -> GpuCapacity:
    taken_bytes = granted_bytes(request, capacity)
    blocks_others = request.policy == "exclusive" or bool(capacity.gpu.vitals and capacity.gpu.vitals.compute_mode)
    return structs.replace(
        capacity,
        room_bytes=max(0, (capacity.room_bytes or 0) - taken_bytes),
        held_bytes=capacity.held_bytes + taken_bytes,
        busy=True,
        unavailable=reserved_fault if blocks_others else None,
    )


def reserve(
    request: PlacementRequest, nodes: Sequence[NodeCapacity], earlier: Sequence[Claim], waited_s: float
) -> tuple[str, ...]:
    """The GPUs to withhold from later requests, so that they become free for this waiting request.

    Only the first claims in the queue reserve GPUs. If all did, room that fits a smaller job would stay unused.
    """
    pools = [
        [capacity for capacity in node.gpus if not capacity.gpu.fault and not excluded(request, node, capacity)]
        for node in nodes
        if not node.unavailable
    ]
    uuids = {capacity.gpu.device.uuid for pool in pools for capacity in pool}
    ahead = [claim for claim in earlier if not uuids.isdisjoint(claim.reserved)]
    taken = {uuid for claim in ahead for uuid in claim.reserved}
    if ahead and (len(ahead) >= max(2, len(uuids) // 16) or len(uuids - taken) <= request.count):
        return ()
    options = []
    for pool in pools:
        free = [capacity for capacity in pool if capacity.gpu.device.uuid not in taken and not capacity.drained]
        free.sort(key=lambda capacity: _reservation_rank(request, capacity), reverse=True)
        if len(free) >= request.count:
            options.append(linked_first(free, request.count))
    best = max(options, key=lambda gpus: _reservation_rank(request, gpus[-1]), default=[])
    # A job without a claim may run for weeks. While one is in the way, keeping the other GPUs empty is useless.
    if blocked := [capacity for capacity in best if not _fits_after_claims_end(request, capacity)]:
        best = blocked if waited_s < _WAIT_FOR_UNCLAIMED_S else []
    return tuple(capacity.gpu.device.uuid for capacity in best)


def _fits_after_claims_end(request: PlacementRequest, capacity: GpuCapacity) -> bool:
    """Whether the request would fit after the claims on this GPU have ended."""
    if request.policy == "exclusive":
        return not capacity.busy_unclaimed
    usable_bytes = capacity.gpu.device.usable_bytes or 0
    return usable_bytes - margin_bytes(usable_bytes) - capacity.unclaimed_bytes >= needed_bytes(request, capacity)


def _reservation_rank(request: PlacementRequest, capacity: GpuCapacity) -> tuple[bool, int, int]:
    spare_bytes = (capacity.gpu.device.usable_bytes or 0) - capacity.held_bytes - needed_bytes(request, capacity)
    return _fits_after_claims_end(request, capacity), spare_bytes, capacity.gpu.device.index
