"""Fairness between waiting claims: oldest first, and small jobs cannot starve a large one."""

from collections.abc import Sequence

from msgspec import structs

from gpuroom_core.placement.choice import choose, excluded, granted_bytes, in_scope, linked_first, needed_bytes
from gpuroom_core.placement.claims import Claim, Wish
from gpuroom_core.placement.room import Offer, Slot, margin_bytes
from gpuroom_core.units import MINUTE_S

_HOPE_FOR_UNCLAIMED_S = 30 * MINUTE_S


def ask_again_s(position: int) -> float:
    """The further back in the queue, the less often a claim asks, so that a long sweep does not swamp the server."""
    return min(30.0, 1 + position / 10)


def after_queue(node: Offer, earlier: Sequence[Claim]) -> Offer:
    """The node as it is left once each earlier waiting claim has had its turn."""
    # Room only shrinks here. So a long queue costs little: most of it is too large, or repeats a wish already unmet.
    unmet: set[Wish] = set()
    most_bytes = _most_free_bytes(node)
    for claim in earlier:
        wish = claim.wish
        hopeless = (wish.size is not None and wish.size.fixed_bytes > most_bytes) or wish in unmet
        if (hopeless and not claim.reserved) or not in_scope(wish, node):
            continue
        kept = f"kept for an earlier request by {claim.user or 'someone'}"
        if choice := choose(wish, node):
            changed = {slot.gpu.device.uuid: _promised(wish, slot, kept) for slot in choice[1]}
        else:
            unmet.add(wish)
            reserved = (slot for slot in node.slots if slot.gpu.device.uuid in claim.reserved)
            changed = {slot.gpu.device.uuid: structs.replace(slot, barred=slot.barred or kept) for slot in reserved}
        if changed:
            node = structs.replace(node, slots=[changed.get(slot.gpu.device.uuid, slot) for slot in node.slots])
            most_bytes = _most_free_bytes(node)
    return node


def _most_free_bytes(node: Offer) -> int:
    free = ((slot.gpu.device.usable_bytes or 0) - slot.held_bytes for slot in node.slots if not slot.barred)
    return max(free, default=0)


def _promised(wish: Wish, slot: Slot, kept: str) -> Slot:
    taken_bytes = granted_bytes(wish, slot)
    alone = wish.policy == "exclusive" or bool(slot.gpu.vitals and slot.gpu.vitals.compute_mode)
    return structs.replace(
        slot,
        room_bytes=max(0, (slot.room_bytes or 0) - taken_bytes),
        held_bytes=slot.held_bytes + taken_bytes,
        busy=True,
        barred=kept if alone else None,
    )


def reserve(wish: Wish, nodes: Sequence[Offer], earlier: Sequence[Claim], waited_s: float) -> tuple[str, ...]:
    """The GPUs that should take no later job, so that they empty for this waiting wish.

    Only the head of the queue reserves. If every waiting claim did, room that fits a smaller job would stand idle.
    """
    pools = [
        [slot for slot in node.slots if not slot.gpu.fault and not excluded(wish, node, slot)]
        for node in nodes
        if not node.barred
    ]
    uuids = {slot.gpu.device.uuid for pool in pools for slot in pool}
    ahead = [claim for claim in earlier if not uuids.isdisjoint(claim.reserved)]
    taken = {uuid for claim in ahead for uuid in claim.reserved}
    if ahead and (len(ahead) >= max(2, len(uuids) // 16) or len(uuids - taken) <= wish.count):
        return ()
    options = []
    for pool in pools:
        free = [slot for slot in pool if slot.gpu.device.uuid not in taken and not slot.drained]
        free.sort(key=lambda slot: _nearness(wish, slot), reverse=True)
        if len(free) >= wish.count:
            options.append(linked_first(free, wish.count))
    best = max(options, key=lambda slots: _nearness(wish, slots[-1]), default=[])
    # Emptying the others is of no use while a job without a claim is in the way, and that one may stay for weeks.
    if blocked := [slot for slot in best if not _reachable(wish, slot)]:
        best = blocked if waited_s < _HOPE_FOR_UNCLAIMED_S else []
    return tuple(slot.gpu.device.uuid for slot in best)


def _reachable(wish: Wish, slot: Slot) -> bool:
    """Whether the wish would fit once the claims on this GPU have ended."""
    if wish.policy == "exclusive":
        return not slot.busy_unclaimed
    usable_bytes = slot.gpu.device.usable_bytes or 0
    return usable_bytes - margin_bytes(usable_bytes) - slot.unclaimed_bytes >= needed_bytes(wish, slot)


def _nearness(wish: Wish, slot: Slot) -> tuple[bool, int, int]:
    spare_bytes = (slot.gpu.device.usable_bytes or 0) - slot.held_bytes - needed_bytes(wish, slot)
    return _reachable(wish, slot), spare_bytes, slot.gpu.device.index
