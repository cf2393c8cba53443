"""What one refresh of `gpuroom top` gets, and how it is made from a whole snapshot."""

from collections import defaultdict
from datetime import datetime

from msgspec import Struct

from gpuroom.backends.backend import Snapshot
from gpuroom_core.text import name_order
from gpuroom_core.top.entries import NodeEntry, entry_of_view
from gpuroom_core.top.page import TopCluster, top_page
from gpuroom_core.wire import alert_api, api
from gpuroom_core.wire.top_api import TopPage, TopQuery
from gpuroom_core.wire.values import severity_rank


class TopAnswer(Struct):
    query: TopQuery
    page: TopPage
    alerts: list[alert_api.AlertView]  # those that are not info or silenced; the most severe is first
    has_more_alerts: bool = False
    snapshot: Snapshot | None = None  # if the page was made from one, any other page can be made without a request


def important_alerts(alerts: list[alert_api.AlertView]) -> list[alert_api.AlertView]:
    important = (alert for alert in alerts if alert.severity != "info" and not alert.silenced)
    return sorted(important, key=lambda alert: -severity_rank(alert.severity))


def answer_from_snapshot(snapshot: Snapshot, query: TopQuery) -> TopAnswer:
    """For this node's own readings, and for a server that cannot choose the rows."""
    gpus: dict[str, list[api.GpuView]] = defaultdict(list)
    for gpu in snapshot.gpus:
        gpus[gpu.node].append(gpu)
    known = {node.node: node for node in snapshot.nodes}
    nodes = [
        known.get(name) or _plain_node(name, gpus[name], snapshot.time)
        for name in sorted({*known, *gpus}, key=name_order)
    ]
    cluster = TopCluster(
        at=snapshot.time.timestamp(),
        simulated=any(node.simulated for node in nodes),
        waiting_claims=sum(claim.state == "waiting" for claim in snapshot.claims),
        nodes=[NodeEntry(node.up, [entry_of_view(gpu) for gpu in gpus[node.node]]) for node in nodes],
        node_view=lambda node_at: nodes[node_at],
        gpu_view=lambda node_at, gpu_at: gpus[nodes[node_at].node][gpu_at],
    )
    return TopAnswer(query, top_page(cluster, query), important_alerts(snapshot.alerts), snapshot=snapshot)


def _plain_node(name: str, gpus: list[api.GpuView], at: datetime) -> api.NodeView:
    """Without a server, a snapshot has GPUs and no node."""
    return api.NodeView(
        node=name,
        up=True,
        last_seen=at,
        gpus=len(gpus),
        simulated=any(gpu.simulated for gpu in gpus),
        managed=False,
        drained=None,
        driver_version=None,
        agent_version=None,
        sample_every_seconds=None,
        clock_error_seconds=None,
        dropped_reports=0,
        problems=[],
    )
