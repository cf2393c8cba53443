"""Advise, grant and renew claims. The server keeps them in SQL, and a node without a server keeps them in files."""

from collections.abc import Collection
from typing import Protocol

from msgspec import structs

from gpuroom_core.errors import NoRoom
from gpuroom_core.placement.decision import decide, try_grant
from gpuroom_core.placement.queue import Queue
from gpuroom_core.placement.room import NodeCapacity
from gpuroom_core.views import gpu_view, grant_view, visible_devices
from gpuroom_core.wire.api import Advice, Grant
from gpuroom_core.wire.claim import Claim, PlacementRequest


class ClaimStore(Protocol):
    """Access to the claims during one request. The caller holds the store's lock while a claim is placed."""

    def nodes(self, name: str | None) -> list[NodeCapacity]:
        """The node with that name, or all nodes if it is None. Their capacity includes their live claims."""

    def lock_node(self, name: str) -> NodeCapacity:
        """The node's latest state, which then cannot change until the claim is saved."""

    def waiting_ahead(self, node: str | None) -> list[Claim]:
        """The waiting claims that came before this request and may want that node. The oldest is first."""

    def save(self, claim: Claim) -> NodeCapacity | None:
        """Returns the claim's node, including this claim. None if it has no node or the node has no current reading."""


def advise(store: ClaimStore, request: PlacementRequest, among: Collection[str] | None = None) -> Advice:
    """Say which GPUs have room, without claiming them. `among` are the names of the nodes to try. Raises NoRoom."""
    decision = decide(request, store.nodes(request.node), store.waiting_ahead(request.node), among)
    if decision.node is None:
        raise NoRoom(decision.refusal or "no_room", decision.reasons)
    node, queue = decision.node, Queue([decision.node], decision.ahead, whole_cluster=True)
    gpus = [gpu_view(node, capacity, queue.held_back_on(node, capacity)) for capacity in decision.gpus]
    return Advice(node.node, gpus, visible_devices(gpus), decision.reasons)


def place(store: ClaimStore, claim: Claim, now: float, *, may_wait: bool) -> Grant:
    """Grant the claim if it fits, or else put it in the queue. Raises NoRoom if it can do neither."""
    earlier = store.waiting_ahead(claim.request.node)
    placed, decision = try_grant(claim, store.nodes(claim.request.node), earlier, now)
    if placed.node is not None:
        # Another replica of the server may have stored a report since the nodes were read.
        placed, confirmed = try_grant(claim, [store.lock_node(placed.node)], decision.ahead, now)
        if placed.waiting:
            # One node is too little to choose from, so the claim keeps the GPUs that it had reserved.
            placed = structs.replace(claim, expires_at=placed.expires_at)
            decision = structs.replace(confirmed, refusal="no_room")
        elif list(placed.held_bytes) != [capacity.gpu.device.uuid for capacity in decision.gpus]:
            decision = confirmed
    if decision.refusal and not (may_wait and decision.refusal == "no_room"):
        raise NoRoom(decision.refusal, decision.reasons)
    return grant_view(placed, store.save(placed), now, decision.reasons)


def renew(store: ClaimStore, claim: Claim, now: float, min_ttl_s: float = 0.0) -> Grant:
    """Extend a held claim, or try again to grant a waiting claim."""
    if claim.waiting:
        return place(store, claim, now, may_wait=True)
    claim = structs.replace(claim, expires_at=now + max(claim.ttl_s, min_ttl_s))
    return grant_view(claim, store.save(claim), now, [])
