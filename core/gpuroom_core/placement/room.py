"""How much of a GPU a new job can count on.

room = total − driver reserve − expected peaks − unlisted − growth over the horizon − claims − margin
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from gpuroom_core.placement.claims import Claim, match_processes
from gpuroom_core.report import Gpu, Growth, Reading
from gpuroom_core.rules.finding import name_process
from gpuroom_core.units import GIB, HOUR_S, MIB, format_bytes

HORIZON_S = HOUR_S
WHOLE_NODE = "*"
# Old drivers count their own reserve, some hundred MiB, as used.
_UNLISTED_JOB_BYTES = GIB


class Slot(Struct, gc=False):
    """One GPU as placement sees it."""

    gpu: Gpu
    room_bytes: int | None = None
    held_bytes: int = 0  # by jobs at their expected peaks, claims included
    unclaimed_bytes: int = 0  # the part of that which no claim covers
    claimed_bytes: int = 0
    busy: bool = False
    busy_unclaimed: bool = False  # with a job that has no claim
    barred: str | None = None  # why it is never advised, whatever its room
    drained: bool = False
    claims: tuple[Claim, ...] = ()
    matches: dict[str, str] | None = None


class Offer(Struct, gc=False):
    """One node as placement sees it."""

    node: str
    slots: list[Slot]
    barred: str | None = None
    managed: bool = False
    simulated: bool = False
    # Of the GPUs that are not barred, so that most nodes of a large cluster can be passed over at a glance.
    rooms_bytes: list[int] = []  # rising
    idle_gpus: int = 0
    last_index: int = 0


def margin_bytes(usable_bytes: int) -> int:
    """Peaks are sampled and allocators round up, so a card is never planned to its last byte."""
    return max(256 * MIB, usable_bytes // 100)


def offer(
    node: str, reading: Reading, claims: Sequence[Claim], drains: Mapping[str, str], *, simulated: bool = False
) -> Offer:
    by_uuid: dict[str, tuple[Claim, ...]] = {}
    for claim in claims:
        for uuid in claim.held_bytes:
            by_uuid[uuid] = (*by_uuid.get(uuid, ()), claim)
    slots = [_slot(gpu, by_uuid.get(gpu.device.uuid, ()), drains) for gpu in reading.gpus]
    barred = None if slots else reading.driver_fault or "its driver lists no GPU"
    usable = [slot for slot in slots if not slot.barred]
    rooms_bytes, idle_gpus = sorted(slot.room_bytes or 0 for slot in usable), sum(not slot.busy for slot in usable)
    last_index = max([slot.gpu.device.index for slot in usable], default=0)
    return Offer(node, slots, barred, reading.managed, simulated, rooms_bytes, idle_gpus, last_index)


def drain_reason(gpu: Gpu, drains: Mapping[str, str]) -> str | None:
    return drains.get(gpu.device.uuid, drains.get(WHOLE_NODE))


def _slot(gpu: Gpu, claims: tuple[Claim, ...], drains: Mapping[str, str]) -> Slot:
    uuid, usable_bytes = gpu.device.uuid, gpu.device.usable_bytes
    slot, peaks_by_claim = Slot(gpu, claims=claims), {}
    for claim in claims:
        slot.claimed_bytes += claim.held_bytes[uuid]
        peaks_by_claim[claim.id] = 0
    if usable_bytes is not None and gpu.used_bytes is not None:
        matches = slot.matches = match_processes(gpu, claims) if claims else {}
        unlisted_bytes = (gpu.unlisted_peak_bytes or 0) + _growth_bytes(gpu.unlisted_growth)
        slot.unclaimed_bytes = unlisted_bytes
        for process in gpu.processes or ():
            expected_bytes = max(process.expected_peak_bytes or 0, process.used_bytes or 0)
            expected_bytes += _growth_bytes(process.growth)
            if process.id in matches:
                peaks_by_claim[matches[process.id]] += expected_bytes
            else:
                slot.unclaimed_bytes += expected_bytes
                slot.busy_unclaimed |= not process.graphics_only
        claimed_bytes = sum(max(c.held_bytes[uuid], peaks_by_claim[c.id]) for c in claims) if claims else 0
        slot.held_bytes = max(gpu.used_bytes, slot.unclaimed_bytes + claimed_bytes)
        slot.room_bytes = max(0, usable_bytes - slot.held_bytes - margin_bytes(usable_bytes))
        working_unseen = gpu.processes is None and bool(gpu.vitals and (gpu.vitals.utilization_ratio or 0) > 0.2)
        slot.busy_unclaimed |= unlisted_bytes > _UNLISTED_JOB_BYTES or working_unseen
        slot.busy = slot.busy_unclaimed or bool(claims)
    reason = drain_reason(gpu, drains)
    slot.barred, slot.drained = _barred(slot, reason), reason is not None
    if slot.barred and slot.room_bytes is not None:
        slot.room_bytes = 0
    return slot


def _growth_bytes(growth: Growth | None) -> int:
    """A rise is projected no further than twice as long as it has lasted."""
    return round(growth.bytes_per_s * min(HORIZON_S, 2 * growth.seen_s)) if growth else 0


def _barred(slot: Slot, drained: str | None) -> str | None:
    gpu = slot.gpu
    mode = gpu.vitals.compute_mode if gpu.vitals else None
    if drained is not None:
        return f"drained ({drained})" if drained else "drained"
    if gpu.fault:
        return f"unhealthy: {gpu.fault}"
    if gpu.device.partitioned:
        return "split into MIG instances, which are advised instead"
    if slot.room_bytes is None:
        return "its memory is unknown"
    if mode == "prohibited":
        return "its compute mode is 'prohibited'"
    if mode == "exclusive_process" and slot.busy:
        return "in exclusive-process mode, and taken"
    if slot.claims and any(claim.wish.policy == "exclusive" for claim in slot.claims):
        return f"claimed exclusively by {slot.claims[0].user or 'someone'}"
    return None


def describe_use(slot: Slot) -> str:
    """What takes up the GPU, for a reason line."""
    gpu, parts = slot.gpu, []
    processes = sorted(gpu.processes or (), key=lambda process: -(process.expected_peak_bytes or 0))
    for process in processes[:2]:
        text = f"{name_process(process.identity)} holds {format_bytes(process.used_bytes)}"
        if (process.expected_peak_bytes or 0) > 1.05 * (process.used_bytes or 0):
            text += f" and peaks at {format_bytes(process.expected_peak_bytes)}"
        parts.append(text + (" and is growing" if process.growth else ""))
    if len(processes) > 2:
        parts.append(f"{len(processes) - 2} more")
    if (gpu.unlisted_peak_bytes or 0) > 256 * MIB:
        parts.append(
            f"up to {format_bytes(gpu.unlisted_peak_bytes)} belongs to no listed process "
            "(a job that the agent cannot see, or pages that the system has kept)"
        )
    if slot.claims:
        users = ", ".join(sorted({claim.user or "someone" for claim in slot.claims}))
        parts.append(f"{format_bytes(slot.claimed_bytes)} is claimed by {users}")
    return "; ".join(parts) or "idle"
