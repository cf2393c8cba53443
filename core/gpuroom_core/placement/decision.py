"""Choose a node and GPUs for a request, and explain the decision."""

from collections.abc import Collection, Sequence
from operator import itemgetter

from msgspec import Struct, structs

from gpuroom_core.placement.choice import (
    Rank,
    best_possible_rank,
    choose,
    excluded,
    granted_bytes,
    has_room,
    in_scope,
    is_kept_for_scheduled_job,
    linked,
    mps_serves_others,
    needed_bytes,
)
from gpuroom_core.placement.claims import WAITING_TTL_S
from gpuroom_core.placement.models import prefer_exact_model
from gpuroom_core.placement.queue import Queue, ask_again_s
from gpuroom_core.placement.request_words import describe_request
from gpuroom_core.placement.reservation import could_serve, reserve
from gpuroom_core.placement.room import GpuCapacity, HeldBack, NodeCapacity, describe_use, format_room, name_largest_job
from gpuroom_core.text import counted
from gpuroom_core.units import format_bytes
from gpuroom_core.wire.claim import Claim, PlacementRequest
from gpuroom_core.wire.faults import Fault, sentence_of
from gpuroom_core.wire.values import RefusalCode

MAX_EXPLAINED_GPUS = 64


class Decision(Struct):
    reasons: list[str]
    node: NodeCapacity | None = None
    gpus: list[GpuCapacity] = []
    refusal: RefusalCode | None = None
    ahead: list[Claim] = []  # the earlier waiting claims that count on the chosen node


def decide(
    request: PlacementRequest,
    cluster: Sequence[NodeCapacity],
    earlier: Sequence[Claim] = (),
    among: Collection[str] | None = None,
) -> Decision:
    """`earlier` are the waiting claims that came first, oldest first.

    `cluster` must have all nodes, unless the request names one. With `among`, only nodes of these names are chosen.
    """
    return _decide(request, *_nodes_and_queue(request, cluster, earlier, among))


def try_grant(
    claim: Claim, cluster: Sequence[NodeCapacity], earlier: Sequence[Claim], now: float
) -> tuple[Claim, Decision]:
    """Grant the claim if it fits. Otherwise return it as waiting, with the GPUs that it reserves."""
    request = claim.request
    nodes, queue = _nodes_and_queue(request, cluster, earlier)
    decision = _decide(request, nodes, queue)
    if decision.node is None:
        # If the UUIDs are all on one node, store that node, so that each renewal need not read the whole cluster.
        if request.uuids and len(nodes) == 1:
            request = structs.replace(request, node=nodes[0].node)
        expires_at = now + ask_again_s(len(earlier)) + WAITING_TTL_S
        reserved = reserve(claim, nodes, queue, now)
        return structs.replace(claim, request=request, reserved=reserved, expires_at=expires_at), decision
    # A request without a size takes all the room, but not the part that is held back for earlier requests.
    left = {capacity.gpu.device.uuid: capacity for capacity in queue.left_on(decision.node).gpus}
    uuids = [capacity.gpu.device.uuid for capacity in decision.gpus]
    granted = structs.replace(
        claim,
        node=decision.node.node,
        held_bytes={uuid: granted_bytes(request, left[uuid]) for uuid in uuids},
        earlier_process_ids=tuple(process.id for capacity in decision.gpus for process in capacity.gpu.processes or ()),
        earlier_pids=tuple(p.identity.pid for capacity in decision.gpus for p in capacity.gpu.processes or ()),
        reserved=(),
        granted_at=now,
        expires_at=now + claim.ttl_s,
    )
    return granted, decision


def other_nodes_with_room(
    request: PlacementRequest, cluster: Sequence[NodeCapacity], earlier: Sequence[Claim], limit: int
) -> list[str]:
    """For a request that is bound to one node. The best is first."""
    anywhere, names = structs.replace(request, node=None, uuids=None), list[str]()
    others, queue = (
        [node for node in prefer_exact_model(anywhere, cluster) if not in_scope(request, node)],
        Queue(cluster, earlier, whole_cluster=True),
    )
    bounds = [(bound, node) for node in others if (bound := best_possible_rank(anywhere, node))]
    for _, node in sorted(bounds, key=itemgetter(0), reverse=True):
        if len(names) < limit and choose(anywhere, queue.left_on(node)):
            names.append(node.node)
    return names


def nodes_to_wait_on(
    request: PlacementRequest, cluster: Sequence[NodeCapacity], among: Collection[str] | None = None
) -> list[str]:
    """The reporting nodes on which the request fits once their jobs have ended. The one with the most room is first."""
    nodes = [node for node in _candidates(request, cluster, among) if not node.unavailable]
    fitting = [node for node in nodes if len(could_serve(request, node)) >= request.count]
    return [node.node for node in sorted(fitting, key=lambda node: -sum(node.rooms_bytes[-request.count :]))]


def _candidates(
    request: PlacementRequest, cluster: Sequence[NodeCapacity], among: Collection[str] | None
) -> list[NodeCapacity]:
    nodes = [node for node in cluster if in_scope(request, node) and (among is None or node.node in among)]
    return list(prefer_exact_model(request, nodes))


def _nodes_and_queue(
    request: PlacementRequest,
    cluster: Sequence[NodeCapacity],
    earlier: Sequence[Claim],
    among: Collection[str] | None = None,
) -> tuple[list[NodeCapacity], Queue]:
    return _candidates(request, cluster, among), Queue(cluster, earlier, whole_cluster=request.node is None)


def _decide(request: PlacementRequest, nodes: list[NodeCapacity], queue: Queue) -> Decision:
    if not nodes:
        return Decision([_unknown_node_reason(request)], refusal="unknown_node")
    if best := _best_choice(request, nodes, queue):
        node, uuids = best
        gpus = [capacity for capacity in node.gpus if capacity.gpu.device.uuid in uuids]
        others = [other for other in nodes if other is not node]
        reasons = [_headline(request, node, gpus), *_explain(request, [node, *others], queue, uuids)]
        return Decision(reasons, node, gpus, ahead=queue.claims_on(node))
    if not any(_could_fit(request, node) for node in nodes):
        reasons = [_never_fits_reason(request, nodes), *_explain(request, nodes, queue, set())]
        return Decision(reasons, refusal="never_fits")
    ahead = queue.count_waiting_for(nodes)
    waiting = f", with {counted(ahead, 'earlier request')} waiting" if ahead else ""
    headline = f"No room for {describe_request(request)} now{waiting}."
    return Decision([headline, *_explain(request, nodes, queue, set())], refusal="no_room")


def _best_choice(
    request: PlacementRequest, nodes: list[NodeCapacity], queue: Queue
) -> tuple[NodeCapacity, set[str]] | None:
    """For speed, skip the nodes whose best possible rank cannot beat the best choice so far."""
    bounds = [(bound, node) for node in nodes if (bound := best_possible_rank(request, node))]
    best_rank: Rank = ()
    best = None
    for bound, node in sorted(bounds, key=itemgetter(0), reverse=True):
        if bound <= best_rank:
            break
        if (choice := choose(request, queue.left_on(node))) and choice[0] > best_rank:
            best_rank, best = choice[0], (node, {capacity.gpu.device.uuid for capacity in choice[1]})
    return best


def _unknown_node_reason(request: PlacementRequest) -> str:
    if request.node is not None and request.uuids is None:
        return f"No node is called '{request.node}'. `gpuroom status` lists the nodes."
    if request.uuids is not None:
        return "No agent reports any of the caller's GPUs. Start `gpuroom agent` on that machine."
    return "No node has reported yet. Start `gpuroom agent` on a machine with GPUs."


def _could_fit(request: PlacementRequest, node: NodeCapacity) -> bool:
    # The caller cannot read the UUID of a failed GPU, but that GPU may recover.
    if request.uuids is not None:
        request = structs.replace(
            request, uuids=request.uuids | {capacity.gpu.device.uuid for capacity in node.gpus if capacity.gpu.fault}
        )
    return not node.gpus or sum(not excluded(request, node, capacity) for capacity in node.gpus) >= request.count


def _never_fits_reason(request: PlacementRequest, nodes: list[NodeCapacity]) -> str:
    if any(node.managed and _could_fit(request, structs.replace(node, managed=False)) for node in nodes):
        return (
            f"Slurm or Kubernetes hands out the GPUs that could serve this request ({describe_request(request)}). "
            "Ask it for them, and run inside that allocation."
        )
    text = f"{describe_request(request)} can never fit here, however long it waits."
    whole_gpu_request = structs.replace(request, size=None, policy="exclusive")
    # An "80GB" GPU has 79.6 GiB, and a "24GB" GPU can have as little as 22.5 GiB.
    nearly_fits = any(
        needed_bytes(request, capacity) <= 1.1 * (capacity.gpu.device.total_bytes or 0)
        for node in nodes
        for capacity in node.gpus
    )
    if request.size and nearly_fits and any(_could_fit(whole_gpu_request, node) for node in nodes):
        text += " A card offers a little less than its label: for all of one, use --exclusive without --mem."
    return text


def _headline(request: PlacementRequest, node: NodeCapacity, gpus: list[GpuCapacity]) -> str:
    labels = ",".join(capacity.gpu.device.label for capacity in gpus)
    notes = (" They share NVLink." if linked(gpus) else "") + (" This node is simulated." if node.simulated else "")
    if vendor := gpus[0].gpu.device.vendor:
        notes += f" It is an {vendor} card, which CUDA cannot use. Check its number with `amd-smi list`."
    if node.exporter:
        notes += f" {_exporter_limits(node)}"
    return f"Chose {node.node} GPU {labels} for {describe_request(request)}.{notes}"


def _exporter_limits(node: NodeCapacity) -> str:
    return (
        f"The figures of {node.node} come from {node.exporter}, so its processes and short peaks are unknown, "
        "and a job that has just started may not show yet. Leave a margin."
    )


def _explain(request: PlacementRequest, nodes: list[NodeCapacity], queue: Queue, chosen: set[str]) -> list[str]:
    lines: list[str] = []
    for done, node in enumerate(nodes):
        if len(lines) >= MAX_EXPLAINED_GPUS:
            return [*lines, f"And {counted(len(nodes) - done, 'more node')}; name one to see its reasons."]
        if node.unavailable:
            lines.append(f"{node.node}: {node.unavailable.sentence}.")
            continue
        for capacity, left in zip(node.gpus, queue.left_on(node).gpus, strict=True):
            reason_text = _gpu_reason(request, node, capacity, left, chosen)
            lines.append(f"{node.node} GPU {capacity.gpu.device.label}: {reason_text}.")
    return lines


def _gpu_reason(
    request: PlacementRequest, node: NodeCapacity, capacity: GpuCapacity, left: GpuCapacity, chosen: set[str]
) -> str:
    room, use = f"{format_room(capacity.room_bytes)} of room", describe_use(capacity, node.exporter)
    if capacity.gpu.device.uuid in chosen:
        if left.room_bytes != capacity.room_bytes:
            room = f"{format_room(left.room_bytes)} of room that no earlier request needs"
        return f"chosen, with {room}; {use}"
    unavailable = sentence_of(capacity.unavailable)
    if reason := (unavailable if capacity.gpu.fault else None) or excluded(request, node, capacity) or unavailable:
        return reason
    if not has_room(request, capacity):
        if is_kept_for_scheduled_job(request, capacity):
            return f"empty, but {use}"
        if request.policy == "exclusive" and capacity.busy:
            return f"in use; {use}"
        if mps_serves_others(request, capacity):
            return f"MPS serves one user at a time, and another user has it; {use}"
        needed = format_bytes(needed_bytes(request, capacity))
        # A request for 21.04 GiB and a room of 21.02 GiB have the same words.
        more = "a little more" if needed == format_room(capacity.room_bytes) else needed
        return f"only {room}, {more} needed; {use}"
    if not has_room(request, left):
        return f"{room}, but {_held_back_reason(node, left.held_back)}"
    return f"{room}, but " + ("another ranks higher" if chosen else "too few such GPUs on this node")


def _held_back_reason(node: NodeCapacity, shares: Sequence[HeldBack]) -> str:
    """Names the claim that holds back the most, and the job that it waits for."""
    largest = max(shares, key=lambda share: share.held_bytes)
    claim = largest.claim
    kept = Fault("reserved", (claim.user or "someone",)).sentence
    text = f"{format_bytes(largest.held_bytes)} is {kept} ({describe_request(claim.request)})"
    reserved = [] if largest.fits_now else [each for each in node.gpus if each.gpu.device.uuid in claim.reserved]
    if full := [capacity for capacity in reserved if not has_room(claim.request, capacity)]:
        text += f", which waits for {name_largest_job(full[0])} on GPU {full[0].gpu.device.label}"
        text += f" and for jobs on {counted(len(full) - 1, 'more GPU')}" if len(full) > 1 else ""
    elif largest.fits_now:
        text += ", which is about to start"
    if others_bytes := sum(share.held_bytes for share in shares) - largest.held_bytes:
        text += f", and {format_bytes(others_bytes)} is held back for other earlier requests"
    return text
