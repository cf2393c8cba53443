"""The rows that one screen of `gpuroom top` shows."""

from typing import Annotated

from fastapi import Query, Response

from gpuroom_core.errors import unknown_node
from gpuroom_core.placement.queue import Queue
from gpuroom_core.text import name_order
from gpuroom_core.top.entries import NodeEntry, entry_of_capacity
from gpuroom_core.top.page import TopCluster, top_page
from gpuroom_core.views import gpu_view
from gpuroom_core.wire import api
from gpuroom_core.wire.top_api import TopPage, TopQuery, TopSelection, TopSort
from gpuroom_service.cluster.queries import node_view
from gpuroom_service.service import Service
from gpuroom_service.store.claims import waiting_claims
from gpuroom_service.store.nodes import Node
from gpuroom_service.web.bodies import answer
from gpuroom_service.web.pacing import paced
from gpuroom_service.web.routing import OptionalWord, Page, Routes


def add_top_route(routes: Routes, service: Service) -> None:
    @routes.add("GET", "top", "user", {200: TopPage})
    def get_top(
        page: Page,
        node: OptionalWord = None,
        user: OptionalWord = None,
        sort: TopSort = "node",
        reverse: bool = False,
        processes: Annotated[bool, Query(description="Whether each process has a row")] = True,
    ) -> Response:
        """A page of rows: nodes, their GPUs and their processes. The whole cluster is sorted and filtered first."""
        selection = TopSelection(node or None, user or None, sort, reverse, processes)
        return answer(top_page(_cluster(service, selection.node), TopQuery(selection, page.offset, page.limit)))


def _cluster(service: Service, name: str | None) -> TopCluster:
    now = service.clock()
    with service.database.read() as connection:
        nodes = sorted(service.nodes.some(connection, name), key=lambda node: name_order(node.name))
        waiting = waiting_claims(connection, now, name, nodes)
    if name and not nodes:
        raise unknown_node(name)
    capacities = [node.capacity(now) for node in paced(nodes)]
    queue = Queue(capacities, waiting, whole_cluster=name is None)

    def entry(node: Node) -> NodeEntry:
        left, up = queue.left_on(node.capacity(now)), node.is_up(now)
        return NodeEntry(up, [entry_of_capacity(left, gpu, up=up) for gpu in left.gpus])

    def view(node_at: int, gpu_at: int) -> api.GpuView:
        node, gpu = capacities[node_at], capacities[node_at].gpus[gpu_at]
        return gpu_view(node, gpu, queue.held_back_on(node, gpu))

    return TopCluster(
        at=now,
        simulated=any(node.state.simulated for node in nodes),
        waiting_claims=len(waiting),
        nodes=[entry(node) for node in paced(nodes)],
        node_view=lambda node_at: node_view(nodes[node_at], now),
        gpu_view=view,
    )
