"""Choose GPUs on one node for one request."""

import re
from bisect import bisect_left
from collections.abc import Sequence

from gpuroom_core.placement.models import is_wanted_model
from gpuroom_core.placement.room import GpuCapacity, NodeCapacity, format_room, margin_bytes
from gpuroom_core.units import MIB
from gpuroom_core.wire.claim import PlacementRequest
from gpuroom_core.wire.faults import sentence_of

# Room is rounded to this step for ranking, so that a few MiB of driver noise do not send jobs to gpu0.
_TIE_BYTES = 256 * MIB
Rank = tuple[int, ...]
# A request such as `--model 100` also matches an MI100, but does not show that the job can use one.
_AMD_MODEL = re.compile(r"amd|instinct|radeon|mi\W?\d", re.IGNORECASE)


def in_scope(request: PlacementRequest, node: NodeCapacity) -> bool:
    if request.node is not None and request.node != node.node:
        return False
    return request.uuids is None or not request.uuids.isdisjoint([capacity.gpu.device.uuid for capacity in node.gpus])


def excluded(request: PlacementRequest, node: NodeCapacity, capacity: GpuCapacity) -> str | None:
    """Why this GPU can never satisfy the request, or None if it can."""
    device = capacity.gpu.device
    if node.managed and not _is_allocation(request, node):
        return "Slurm or Kubernetes hands out this node's GPUs; ask from inside your allocation"
    if request.uuids is not None and device.uuid not in request.uuids:
        return "not among the GPUs that the caller may use"
    if not is_wanted_model(request, node, device.name or ""):
        return f"{device.name or 'an unknown model'} is not a '{request.model}'"
    if device.vendor and not _AMD_MODEL.search(request.model or ""):
        return f"it is an {device.vendor} card, which CUDA cannot use; ask for it with --model {device.vendor}"
    if device.partitioned:
        return sentence_of(capacity.unavailable)
    if device.mig_index is not None and node.exporter:
        return f"{node.exporter} does not give the UUID that a job needs to open a MIG instance"
    if request.count > 1 and device.mig_index is not None:
        return "a job can use only one MIG instance"
    usable_bytes = device.usable_bytes
    if request.size and usable_bytes is not None:
        max_bytes = usable_bytes if request.policy == "exclusive" else usable_bytes - margin_bytes(usable_bytes)
        if needed_bytes(request, capacity) > max_bytes:
            return f"even when empty it offers only {format_room(max(0, max_bytes))}"
    return None


def _is_allocation(request: PlacementRequest, node: NodeCapacity) -> bool:
    """Whether the request comes from inside an allocation. A user who only logged in sees all GPUs but owns none."""
    if request.uuids is None:
        return False
    working = (capacity.gpu.device.uuid for capacity in node.gpus if not capacity.gpu.fault)
    return not (request.outside_allocation and request.uuids.issuperset(working))


def is_kept_for_scheduled_job(request: PlacementRequest, capacity: GpuCapacity) -> bool:
    """An empty GPU that a scheduler has given to a job only looks free. That job itself names its GPUs when it asks."""
    return request.uuids is None and capacity.is_given_but_empty


def offered_bytes(node: NodeCapacity, capacity: GpuCapacity) -> int | None:
    """The most that a request for any GPU can get on this one. None if such a request is not sent to it at all."""
    cannot_be_opened = capacity.gpu.device.mig_index is not None and node.exporter
    if node.unavailable or capacity.unavailable or node.managed or cannot_be_opened:
        return None
    return 0 if capacity.is_given_but_empty else capacity.room_bytes


def needed_bytes(request: PlacementRequest, capacity: GpuCapacity) -> int:
    total_bytes = capacity.gpu.device.total_bytes or 0
    return request.size.bytes_on(total_bytes) if request.size else total_bytes // 2


def needs_whole_gpu(request: PlacementRequest, capacity: GpuCapacity) -> bool:
    """Whether the request cannot share this GPU with any other job."""
    if request.policy == "exclusive":
        return True
    if capacity.mps_server:
        return mps_serves_others(request, capacity)
    vitals = capacity.gpu.vitals
    return bool(vitals and vitals.compute_mode == "exclusive_process")


def mps_serves_others(request: PlacementRequest, capacity: GpuCapacity) -> bool:
    """MPS makes a user's job wait until the jobs of other users have ended, unless root's server serves everyone."""
    server = capacity.mps_server
    if server is None or request.user is None:
        return False
    users = {process.identity.user for process in capacity.gpu.processes or () if process.is_job}
    users |= {claim.user for claim in capacity.claims}
    return server.identity.user != "root" and bool(users - {request.user, None})


def has_room(request: PlacementRequest, capacity: GpuCapacity) -> bool:
    if capacity.unavailable or capacity.room_bytes is None or is_kept_for_scheduled_job(request, capacity):
        return False
    if request.policy == "exclusive":
        return (
            not capacity.busy
            and needed_bytes(request, capacity) <= (capacity.gpu.device.usable_bytes or 0) - capacity.held_bytes
        )
    if capacity.mps_server and mps_serves_others(request, capacity):
        return False
    return needed_bytes(request, capacity) <= capacity.room_bytes


def granted_bytes(request: PlacementRequest, capacity: GpuCapacity) -> int:
    if request.policy == "exclusive":
        return (capacity.gpu.device.usable_bytes or 0) - capacity.held_bytes
    return needed_bytes(request, capacity) if request.size else capacity.room_bytes or 0


def choose(request: PlacementRequest, node: NodeCapacity) -> tuple[Rank, list[GpuCapacity]] | None:
    """The best GPUs of this node, and a rank to compare them with other nodes' (higher is better)."""
    if node.unavailable:
        return None
    fitting = [
        capacity for capacity in node.gpus if has_room(request, capacity) and not excluded(request, node, capacity)
    ]
    if len(fitting) < request.count:
        return None
    fitting.sort(key=lambda capacity: _rank(request, capacity), reverse=True)
    best = linked_first(fitting, request.count)
    return (linked(best), *_rank(request, best[-1])), sorted(best, key=lambda capacity: capacity.gpu.device.index)


def best_possible_rank(request: PlacementRequest, node: NodeCapacity) -> Rank | None:
    """An upper bound on the rank of any choice on this node. None if the request cannot fit."""
    rooms_bytes, count = node.rooms_bytes, request.count
    min_bytes = request.size.fixed_bytes if request.size and request.policy != "exclusive" else 0
    if node.unavailable or len(rooms_bytes) < count or rooms_bytes[-count] < min_bytes:
        return None
    if request.policy == "exclusive" and node.idle_gpus < count:
        return None
    may_link = count > 1 and any(capacity.gpu.device.nvlink_group is not None for capacity in node.gpus)
    if request.policy == "pack":
        tightest_bytes = rooms_bytes[bisect_left(rooms_bytes, min_bytes) + count - 1]
        return may_link, -round(tightest_bytes / _TIE_BYTES), node.last_index
    return may_link, node.idle_gpus >= count, round(rooms_bytes[-count] / _TIE_BYTES), node.last_index


def linked_first(ranked: Sequence[GpuCapacity], count: int) -> list[GpuCapacity]:
    """The first `count` GPUs that share an NVLink group. If there is no such group, the first `count` GPUs."""
    groups: dict[int, list[GpuCapacity]] = {}
    for capacity in ranked if count > 1 else ():
        if capacity.gpu.device.nvlink_group is not None:
            members = groups.setdefault(capacity.gpu.device.nvlink_group, [])
            members.append(capacity)
            if len(members) == count:
                return members
    return list(ranked[:count])


def linked(gpus: Sequence[GpuCapacity]) -> bool:
    groups = {capacity.gpu.device.nvlink_group for capacity in gpus}
    return len(gpus) > 1 and len(groups) == 1 and None not in groups


def _rank(request: PlacementRequest, capacity: GpuCapacity) -> Rank:
    steps = round((capacity.room_bytes or 0) / _TIE_BYTES)
    # Ties go to the highest index, because programs that do not choose a GPU use gpu0.
    if request.policy == "pack":
        return -steps, capacity.gpu.device.index
    return not capacity.busy, steps, capacity.gpu.device.index
