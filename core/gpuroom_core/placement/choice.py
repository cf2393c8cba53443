"""Choose GPUs on one node for one wish."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache

from gpuroom_core.placement.claims import Wish
from gpuroom_core.placement.room import Offer, Slot, margin_bytes
from gpuroom_core.units import MIB, format_bytes

# Rooms that differ by less than this tie, so a few MiB of driver noise do not pull jobs to gpu0.
_TIE_BYTES = 256 * MIB
Rank = tuple[int, ...]


def in_scope(wish: Wish, node: Offer) -> bool:
    if wish.node is not None and wish.node != node.node:
        return False
    return wish.uuids is None or not wish.uuids.isdisjoint([slot.gpu.device.uuid for slot in node.slots])


def excluded(wish: Wish, node: Offer, slot: Slot) -> str | None:
    """Why this GPU can never serve the wish, however long it waits."""
    device = slot.gpu.device
    if node.managed and not _is_allocation(wish, node):
        return "Slurm or Kubernetes hands out this node's GPUs; ask from inside your allocation"
    if wish.uuids is not None and device.uuid not in wish.uuids:
        return "not among the GPUs that the caller may use"
    if wish.model and not _is_model(device.name or "", wish.model):
        return f"{device.name or 'an unknown model'} is not a '{wish.model}'"
    if device.partitioned:
        return slot.barred
    if wish.count > 1 and device.mig_index is not None:
        return "a job can use only one MIG instance"
    usable_bytes = device.usable_bytes
    if wish.size and usable_bytes is not None:
        most_bytes = usable_bytes if wish.policy == "exclusive" else usable_bytes - margin_bytes(usable_bytes)
        if needed_bytes(wish, slot) > most_bytes:
            return f"even when empty it offers only {format_bytes(max(0, most_bytes))}"
    return None


def _is_allocation(wish: Wish, node: Offer) -> bool:
    """Someone who has merely logged in sees all of the node's GPUs, and has been given none."""
    if wish.uuids is None:
        return False
    working = (slot.gpu.device.uuid for slot in node.slots if not slot.gpu.fault)
    return not (wish.outside_allocation and wish.uuids.issuperset(working))


@lru_cache(maxsize=1024)
def _is_model(name: str, model: str) -> bool:
    """Spaces and dashes do not count, but a number must be whole: an A100 is no A10, and no RTX A1000."""
    letters = [re.escape(letter) for letter in model if letter.isalnum()]
    start = r"(?<!\d)" if model[0].isdigit() else "(?<![a-z])"
    return re.search(start + r"[\W_]*".join(letters) + r"(?!(?<=\d)\d)", name, re.IGNORECASE) is not None


def needed_bytes(wish: Wish, slot: Slot) -> int:
    total_bytes = slot.gpu.device.total_bytes or 0
    return wish.size.bytes_on(total_bytes) if wish.size else total_bytes // 2


def has_room(wish: Wish, slot: Slot) -> bool:
    if slot.barred or slot.room_bytes is None:
        return False
    if wish.policy == "exclusive":
        return not slot.busy and needed_bytes(wish, slot) <= (slot.gpu.device.usable_bytes or 0) - slot.held_bytes
    return needed_bytes(wish, slot) <= slot.room_bytes


def granted_bytes(wish: Wish, slot: Slot) -> int:
    if wish.policy == "exclusive":
        return (slot.gpu.device.usable_bytes or 0) - slot.held_bytes
    return needed_bytes(wish, slot) if wish.size else slot.room_bytes or 0


def choose(wish: Wish, node: Offer) -> tuple[Rank, list[Slot]] | None:
    """The best GPUs of this node, and a rank to compare them with other nodes' (higher is better)."""
    if node.barred:
        return None
    fitting = [slot for slot in node.slots if has_room(wish, slot) and not excluded(wish, node, slot)]
    if len(fitting) < wish.count:
        return None
    fitting.sort(key=lambda slot: _rank(wish, slot), reverse=True)
    best = linked_first(fitting, wish.count)
    return (linked(best), *_rank(wish, best[-1])), sorted(best, key=lambda slot: slot.gpu.device.index)


def rank_at_best(wish: Wish, node: Offer) -> Rank | None:
    """No choice on this node ranks higher. None if none can fit."""
    rooms_bytes, count = node.rooms_bytes, wish.count
    least_bytes = wish.size.fixed_bytes if wish.size and wish.policy != "exclusive" else 0
    if node.barred or len(rooms_bytes) < count or rooms_bytes[-count] < least_bytes:
        return None
    if wish.policy == "exclusive" and node.idle_gpus < count:
        return None
    may_link = count > 1 and any(slot.gpu.device.nvlink_group is not None for slot in node.slots)
    if wish.policy == "pack":
        tightest_bytes = rooms_bytes[bisect_left(rooms_bytes, least_bytes) + count - 1]
        return may_link, -round(tightest_bytes / _TIE_BYTES), node.last_index
    return may_link, node.idle_gpus >= count, round(rooms_bytes[-count] / _TIE_BYTES), node.last_index


def linked_first(ranked: Sequence[Slot], count: int) -> list[Slot]:
    """The first `count` that share an NVLink group, or else simply the first."""
    groups: dict[int, list[Slot]] = {}
    for slot in ranked if count > 1 else ():
        if slot.gpu.device.nvlink_group is not None:
            members = groups.setdefault(slot.gpu.device.nvlink_group, [])
            members.append(slot)
            if len(members) == count:
                return members
    return list(ranked[:count])


def linked(slots: Sequence[Slot]) -> bool:
    groups = {slot.gpu.device.nvlink_group for slot in slots}
    return len(slots) > 1 and len(groups) == 1 and None not in groups


def _rank(wish: Wish, slot: Slot) -> Rank:
    steps = round((slot.room_bytes or 0) / _TIE_BYTES)
    # Ties go to the highest index, since tools that choose nothing land on gpu0.
    if wish.policy == "pack":
        return -steps, slot.gpu.device.index
    return not slot.busy, steps, slot.gpu.device.index
