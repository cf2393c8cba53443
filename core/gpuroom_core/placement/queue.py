"""The room that waiting claims leave to a later request. Each of them counts on one node only, oldest first."""

from collections.abc import Sequence
from functools import cached_property

from msgspec import structs

from gpuroom_core.placement.backfill import backfill_bytes
from gpuroom_core.placement.choice import choose, granted_bytes, in_scope, needs_whole_gpu
from gpuroom_core.placement.models import prefer_exact_model
from gpuroom_core.placement.room import GpuCapacity, HeldBack, NodeCapacity
from gpuroom_core.wire.claim import Claim, PlacementRequest


def ask_again_s(position: int) -> float:
    """Claims far back in the queue renew less often, so that a large sweep does not overload the server."""
    return min(30.0, 1 + position / 10)


class Queue:
    """The waiting claims ahead of one request, each in the line of one node.

    A claim belongs to the node that it names, or that has its GPUs. A claim for any node that has reserved nothing gets
    a node only if `nodes` is the whole cluster. Otherwise each node that is asked alone would keep room for it.
    """

    def __init__(self, nodes: Sequence[NodeCapacity], waiting: Sequence[Claim], *, whole_cluster: bool) -> None:
        self._nodes, self._waiting = {node.node: node for node in nodes}, waiting
        self._lines: dict[str, _Line] = {}
        self._searched: dict[PlacementRequest, int] = {}
        self._too_large_bytes: dict[PlacementRequest, int] = {}
        self._by_model: dict[str | None, list[NodeCapacity]] = {}
        self.reserving = [claim for claim in waiting if claim.reserved]
        for claim in waiting:
            request = claim.request
            if request.node is not None:
                name: str | None = request.node
            elif uuids := claim.reserved or request.uuids:
                name = min((self._names_by_uuid[uuid] for uuid in uuids if uuid in self._names_by_uuid), default=None)
            else:
                name = self._node_with_room(request) if whole_cluster else None
            if name is not None and name in self._nodes:
                self._line(name).claims.append(claim)

    def claims_on(self, node: NodeCapacity) -> list[Claim]:
        return self._line(node.node).claims

    def count_waiting_for(self, nodes: Sequence[NodeCapacity]) -> int:
        """The claims in the lines of these nodes, and those that would take any node."""
        names = {node.node for node in nodes}
        in_lines = (claim for name, line in self._lines.items() if name in names for claim in line.claims)
        return sum(not _takes_any_node(claim) for claim in in_lines) + sum(map(_takes_any_node, self._waiting))

    def left_on(self, node: NodeCapacity) -> NodeCapacity:
        """The node as a later request finds it."""
        return self._lines[node.node].left() if node.node in self._lines else node

    def held_back_on(self, node: NodeCapacity, capacity: GpuCapacity) -> list[HeldBack]:
        """The claims that hold back some of this GPU's present room, oldest first."""
        if node.node not in self._lines:
            return []
        left = next(each for each in self.left_on(node).gpus if each.gpu is capacity.gpu)
        return [share for share in left.held_back if share.held_bytes]

    def _line(self, name: str) -> "_Line":
        if name not in self._lines:
            self._lines[name] = _Line(self._nodes[name])
        return self._lines[name]

    @cached_property
    def _names_by_uuid(self) -> dict[str, str]:
        return {capacity.gpu.device.uuid: node.node for node in self._nodes.values() for capacity in node.gpus}

    def _roomiest_first(self, request: PlacementRequest) -> list[NodeCapacity]:
        """The nodes that a request for any node can get."""
        if request.model not in self._by_model:
            of_model = prefer_exact_model(request, list(self._nodes.values()))
            nodes = (node for node in of_model if node.rooms_bytes and not node.unavailable)
            self._by_model[request.model] = sorted(nodes, key=lambda node: node.rooms_bytes[-1], reverse=True)
        return self._by_model[request.model]

    def _node_with_room(self, request: PlacementRequest) -> str | None:
        """Room only shrinks along the queue. So a long queue stays cheap if no search that has failed is repeated."""
        nodes, min_bytes = self._roomiest_first(request), _min_room_bytes(request)
        any_size = structs.replace(request, size=None) if min_bytes else None
        if any_size and min_bytes >= self._too_large_bytes.get(any_size, min_bytes + 1):
            return None
        for position in range(self._searched.get(request, 0), len(nodes)):
            if nodes[position].rooms_bytes[-1] < min_bytes:
                break
            if self._line(nodes[position].node).has_room(request):
                self._searched[request] = position
                return nodes[position].node
        self._searched[request] = len(nodes)
        if any_size:
            self._too_large_bytes[any_size] = min_bytes
        return None


class _Line:
    """One node's waiting claims. What they leave is worked out on demand, because a decision looks at few nodes."""

    def __init__(self, node: NodeCapacity) -> None:
        self.claims: list[Claim] = []
        self._left, self._counted = node, 0
        self._max_room_bytes = max(node.rooms_bytes, default=0)
        self._unmet: set[PlacementRequest] = set()

    def left(self) -> NodeCapacity:
        while self._counted < len(self.claims):
            self._count(self.claims[self._counted])
            self._counted += 1
        return self._left

    def has_room(self, request: PlacementRequest) -> bool:
        self.left()
        return bool(self._choose(request))

    def _choose(self, request: PlacementRequest) -> list[GpuCapacity]:
        if _min_room_bytes(request) > self._max_room_bytes or request in self._unmet:
            return []
        if in_scope(request, self._left) and (choice := choose(request, self._left)):
            return choice[1]
        self._unmet.add(request)
        return []

    def _count(self, claim: Claim) -> None:
        if chosen := self._choose(claim.request):
            changed = {capacity.gpu.device.uuid: _after_start(claim, capacity) for capacity in chosen}
        elif claim.reserved:
            reserved = (capacity for capacity in self._left.gpus if capacity.gpu.device.uuid in claim.reserved)
            changed = {capacity.gpu.device.uuid: _while_reserved(claim, capacity) for capacity in reserved}
        else:
            return
        gpus = [changed.get(capacity.gpu.device.uuid, capacity) for capacity in self._left.gpus]
        self._left = structs.replace(self._left, gpus=gpus)
        self._max_room_bytes = max((capacity.room_bytes or 0 for capacity in gpus), default=0)


def _takes_any_node(claim: Claim) -> bool:
    return claim.request.node is None and claim.request.uuids is None


def _min_room_bytes(request: PlacementRequest) -> int:
    """An exclusive request may also use the margin, so its size says nothing about the room that it needs."""
    return request.size.fixed_bytes if request.size and request.policy != "exclusive" else 0


def _after_start(claim: Claim, capacity: GpuCapacity) -> GpuCapacity:
    """The claim fits now, and will get this GPU when it next asks."""
    taken_bytes = granted_bytes(claim.request, capacity)
    left_bytes = 0 if needs_whole_gpu(claim.request, capacity) else (capacity.room_bytes or 0) - taken_bytes
    return structs.replace(
        _with_room(capacity, left_bytes, claim, fits_now=True),
        held_bytes=capacity.held_bytes + taken_bytes,
        jobs_bytes=(*capacity.jobs_bytes, taken_bytes),
    )


def _while_reserved(claim: Claim, capacity: GpuCapacity) -> GpuCapacity:
    return _with_room(capacity, backfill_bytes(claim.request, capacity), claim, fits_now=False)


def _with_room(capacity: GpuCapacity, left_bytes: int, claim: Claim, *, fits_now: bool) -> GpuCapacity:
    share = HeldBack(claim, (capacity.room_bytes or 0) - left_bytes, fits_now)
    return structs.replace(capacity, room_bytes=left_bytes, busy=True, held_back=(*capacity.held_back, share))
