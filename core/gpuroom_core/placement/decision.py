"""Answer a wish across nodes, and explain the answer."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Literal

from msgspec import Struct, structs

from gpuroom_core.placement.choice import (
    Rank,
    choose,
    excluded,
    granted_bytes,
    has_room,
    in_scope,
    linked,
    needed_bytes,
    rank_at_best,
)
from gpuroom_core.placement.claims import WAITING_TTL_S, Claim, Wish
from gpuroom_core.placement.queue import after_queue, ask_again_s, reserve
from gpuroom_core.placement.room import Offer, Slot, describe_use
from gpuroom_core.text import counted
from gpuroom_core.units import format_bytes

Refusal = Literal["no_room", "never_fits", "unknown_node"]
MAX_EXPLAINED_GPUS = 64


class Decision(Struct):
    reasons: list[str]
    node: Offer | None = None
    slots: list[Slot] = []
    refusal: Refusal | None = None


def decide(wish: Wish, cluster: Iterable[Offer], earlier: Sequence[Claim] = ()) -> Decision:
    """`earlier` are the waiting claims that came first, oldest first."""
    nodes = [node for node in cluster if in_scope(wish, node)]
    if not nodes:
        return Decision([_nothing_known(wish)], refusal="unknown_node")
    if best := _best(wish, nodes, earlier):
        node, uuids = best
        slots = [slot for slot in node.slots if slot.gpu.device.uuid in uuids]
        others = [other for other in nodes if other is not node]
        return Decision([_headline(wish, node, slots), *_explain(wish, [node, *others], earlier, uuids)], node, slots)
    if not any(_could_fit(wish, node) for node in nodes):
        return Decision([_never(wish, nodes), *_explain(wish, nodes, (), set())], refusal="never_fits")
    ahead = sum(any(in_scope(claim.wish, node) for node in nodes[:8]) for claim in earlier)
    queue = f", with {counted(ahead, 'earlier request')} waiting" if ahead else ""
    headline = f"No room for {describe_wish(wish)} now{queue}."
    return Decision([headline, *_explain(wish, nodes, earlier, set())], refusal="no_room")


def _best(wish: Wish, nodes: list[Offer], earlier: Sequence[Claim]) -> tuple[Offer, set[str]] | None:
    """Looks closely only at the nodes that could still beat the best so far."""
    hopes = [(hope, node) for node in nodes if (hope := rank_at_best(wish, node))]
    best_rank: Rank = ()
    best = None
    for hope, node in sorted(hopes, key=itemgetter(0), reverse=True):
        if hope <= best_rank:
            break
        if (choice := choose(wish, after_queue(node, earlier))) and choice[0] > best_rank:
            best_rank, best = choice[0], (node, {slot.gpu.device.uuid for slot in choice[1]})
    return best


def advance(claim: Claim, cluster: Sequence[Offer], earlier: Sequence[Claim], now: float) -> tuple[Claim, Decision]:
    """Grant the claim if it fits. If not, it comes back waiting, with the GPUs that it reserves."""
    decision = decide(claim.wish, cluster, earlier)
    if decision.node is None:
        nodes = [node for node in cluster if in_scope(claim.wish, node)]
        # Once it is clear which node is meant, the rest of the cluster need not be read at each turn.
        wish = structs.replace(claim.wish, node=nodes[0].node) if claim.wish.uuids and len(nodes) == 1 else claim.wish
        expires_at = now + ask_again_s(len(earlier)) + WAITING_TTL_S
        reserved = reserve(wish, nodes, earlier, now - claim.created_at)
        return structs.replace(claim, wish=wish, reserved=reserved, expires_at=expires_at), decision
    granted = structs.replace(
        claim,
        node=decision.node.node,
        held_bytes={slot.gpu.device.uuid: granted_bytes(claim.wish, slot) for slot in decision.slots},
        known=tuple(process.id for slot in decision.slots for process in slot.gpu.processes or ()),
        reserved=(),
        expires_at=now + claim.ttl_s,
    )
    return granted, decision


def describe_wish(wish: Wish) -> str:
    gpus = counted(wish.count, f"{wish.model} GPU" if wish.model else "GPU")
    if wish.policy == "exclusive":
        return f"{gpus} with no other job" + (f" and {wish.size}" if wish.size else "")
    return f"{wish.size} on {gpus}" if wish.size else f"{gpus} at least half free"


def _nothing_known(wish: Wish) -> str:
    if wish.node is not None and wish.uuids is None:
        return f"No node is called '{wish.node}'. `gpuroom status` lists the nodes."
    if wish.uuids is not None:
        return "No agent reports any of the caller's GPUs. Start `gpuroom agent` on that machine."
    return "No node has reported yet. Start `gpuroom agent` on a machine with GPUs."


def _could_fit(wish: Wish, node: Offer) -> bool:
    # A GPU that has failed cannot tell the caller its UUID, but it may come back.
    if wish.uuids is not None:
        wish = structs.replace(wish, uuids=wish.uuids | {slot.gpu.device.uuid for slot in node.slots if slot.gpu.fault})
    return not node.slots or sum(not excluded(wish, node, slot) for slot in node.slots) >= wish.count


def _never(wish: Wish, nodes: list[Offer]) -> str:
    if any(node.managed and _could_fit(wish, structs.replace(node, managed=False)) for node in nodes):
        return (
            f"Slurm or Kubernetes hands out the GPUs that could serve this request ({describe_wish(wish)}). "
            "Ask it for them, and run inside that allocation."
        )
    text = f"{describe_wish(wish)} can never fit here, however long it waits."
    whole = structs.replace(wish, size=None, policy="exclusive")
    # An "80GB" card has 79.6 GiB, and a "24GB" one as little as 22.5.
    nearly = any(
        needed_bytes(wish, slot) <= 1.1 * (slot.gpu.device.total_bytes or 0) for node in nodes for slot in node.slots
    )
    if wish.size and nearly and any(_could_fit(whole, node) for node in nodes):
        text += " A card offers a little less than its label: for all of one, use --exclusive without --mem."
    return text


def _headline(wish: Wish, node: Offer, slots: list[Slot]) -> str:
    labels = ",".join(slot.gpu.device.label for slot in slots)
    notes = (" They share NVLink." if linked(slots) else "") + (" This node is simulated." if node.simulated else "")
    return f"Chose {node.node} GPU {labels} for {describe_wish(wish)}.{notes}"


def _explain(wish: Wish, nodes: list[Offer], earlier: Sequence[Claim], chosen: set[str]) -> list[str]:
    lines: list[str] = []
    for done, node in enumerate(nodes):
        if len(lines) >= MAX_EXPLAINED_GPUS:
            return [*lines, f"And {counted(len(nodes) - done, 'more node')}; name one to see its reasons."]
        if node.barred:
            lines.append(f"{node.node}: {node.barred}.")
            continue
        for slot, queued in zip(node.slots, after_queue(node, earlier).slots, strict=True):
            verdict = _verdict(wish, node, slot, queued, chosen)
            lines.append(f"{node.node} GPU {slot.gpu.device.label}: {verdict}.")
    return lines


def _verdict(wish: Wish, node: Offer, slot: Slot, queued: Slot, chosen: set[str]) -> str:
    room = f"{format_bytes(slot.room_bytes)} of room"
    if slot.gpu.device.uuid in chosen:
        return f"chosen, with {room}; {describe_use(slot)}"
    if reason := (slot.barred if slot.gpu.fault else None) or excluded(wish, node, slot) or slot.barred:
        return reason
    if not has_room(wish, slot):
        if wish.policy == "exclusive" and slot.busy:
            return f"in use; {describe_use(slot)}"
        return f"only {room}, {format_bytes(needed_bytes(wish, slot))} needed; {describe_use(slot)}"
    if not has_room(wish, queued):
        return queued.barred or "its room goes to an earlier request"
    return f"{room}, but " + ("another ranks higher" if chosen else "too few such GPUs on this node")
