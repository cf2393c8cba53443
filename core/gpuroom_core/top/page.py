"""Make one page of `top`. The server and the command both do it here, so that their screens are the same."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

from msgspec import Struct, structs

from gpuroom_core.top.entries import NodeEntry
from gpuroom_core.top.order import RowPlace, ordered_rows
from gpuroom_core.wire.api import GpuView, NodeView, to_datetime
from gpuroom_core.wire.top_api import GpuUser, TopPage, TopQuery, TopRow, TopTotals


class TopCluster(Struct):
    at: float
    simulated: bool
    waiting_claims: int
    nodes: Sequence[NodeEntry]  # sorted by name
    node_view: Callable[[int], NodeView]  # by position in `nodes`
    gpu_view: Callable[[int, int], GpuView]  # by the positions of the node and of its GPU


def top_page(cluster: TopCluster, query: TopQuery) -> TopPage:
    places, gpu_view = ordered_rows(cluster.nodes, query.selection), cache(cluster.gpu_view)
    limit = len(places) if query.limit is None else query.limit
    # Rows come and go while someone looks at the last ones, so an offset beyond the end is no error.
    offset = max(0, min(query.offset, len(places) - limit))
    rows = [_row(cluster, place, gpu_view) for place in places[offset : offset + limit]]
    next_offset = offset + limit if offset + limit < len(places) else None
    return TopPage(to_datetime(cluster.at), cluster.simulated, _totals(cluster), rows, offset, len(places), next_offset)


def _row(cluster: TopCluster, place: RowPlace, gpu_view: Callable[[int, int], GpuView]) -> TopRow:
    node_at, gpu_at, process_at = place
    if gpu_at is None:
        models = dict.fromkeys(gpu.name for gpu in cluster.nodes[node_at].gpus)
        return TopRow(node=cluster.node_view(node_at), models=list(models))
    gpu = gpu_view(node_at, gpu_at)
    if process_at is not None:
        return TopRow(process=gpu.processes[process_at])
    held_bytes: Counter[tuple[str | None, bool]] = Counter()
    for process in gpu.processes:
        held_bytes[process.user, process.user_is_uncertain] += process.used_bytes or 0
    row = TopRow(gpu=structs.replace(gpu, processes=[]), users=[GpuUser(*key) for key, _ in held_bytes.most_common()])
    if not cluster.nodes[node_at].up:
        row.silent_seconds = round(max(0.0, cluster.at - cluster.node_view(node_at).last_seen.timestamp()), 1)
    return row


def _totals(cluster: TopCluster) -> TopTotals:
    gpus = [gpu for node in cluster.nodes for gpu in node.gpus if not gpu.partitioned]
    rooms_bytes = [gpu.room_bytes for gpu in gpus if gpu.room_bytes is not None]
    return TopTotals(
        nodes=len(cluster.nodes),
        nodes_down=sum(not node.up for node in cluster.nodes),
        gpus=len(gpus),
        room_bytes=sum(rooms_bytes) if rooms_bytes else None,
        waiting_claims=cluster.waiting_claims,
    )
