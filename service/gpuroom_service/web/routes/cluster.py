"""Routes about nodes and GPUs: their current state and their history."""

import asyncio
import math
from typing import Annotated

from fastapi import Query, Request, Response

from gpuroom_core import __version__
from gpuroom_core.errors import RequestError, unknown_node
from gpuroom_core.placement.queue import Queue
from gpuroom_core.views import gpu_view
from gpuroom_core.wire import api
from gpuroom_core.wire.compatibility import server_features
from gpuroom_service.cluster import maintenance
from gpuroom_service.cluster.queries import find_device, node_view
from gpuroom_service.service import Service
from gpuroom_service.store import history
from gpuroom_service.store.claims import waiting_claims
from gpuroom_service.store.utilization_blocks import means
from gpuroom_service.web.access import ANONYMOUS
from gpuroom_service.web.bodies import answer, read_body
from gpuroom_service.web.routing import OptionalWord, Page, Routes, Time, Word, caller, parse_span


def add_cluster_routes(routes: Routes, service: Service) -> None:
    @routes.add("GET", "server", "user", {200: api.Server})
    def get_server(request: Request) -> Response:
        """The server's version and time, and the role of your token."""
        role = None if caller(request) is ANONYMOUS else caller(request).role
        return answer(
            api.Server(__version__, api.to_datetime(service.clock()), role, service.is_simulated(), server_features())
        )

    @routes.add("GET", "nodes", "user", {200: api.Nodes})
    def list_nodes(page: Page, node: OptionalWord = None) -> Response:
        with service.database.read() as connection:
            nodes, next_offset = page.cut(service.nodes.some(connection, node or None))
        return answer(api.Nodes([node_view(each, service.clock()) for each in nodes], next_offset))

    @routes.add("DELETE", "nodes", "admin", {204: None})
    def forget_node(node: Word) -> Response:
        """Remove a node that is permanently offline, and end its alerts."""
        service.writer.commit(lambda c: maintenance.forget(c, service.nodes, service.recorder, node, service.clock()))
        return Response(status_code=204)

    @routes.add("POST", "drains", "admin", {200: api.NodeView}, api.DrainRequest)
    async def drain(request: Request) -> Response:
        """Send no new jobs to a node or one GPU, or undo that."""
        body = await read_body(request, api.DrainRequest)
        node = await asyncio.to_thread(
            service.writer.commit,
            lambda c: maintenance.drain(c, service.nodes, service.recorder, body, service.clock()),
        )
        return answer(node_view(node, service.clock()))

    @routes.add("GET", "gpus", "user", {200: api.Gpus})
    def list_gpus(page: Page, node: OptionalWord = None) -> Response:
        now = service.clock()
        with service.database.read() as connection:
            found = service.nodes.some(connection, node or None)
            waiting = waiting_claims(connection, now, node or None, found)
        nodes = [each.capacity(now) for each in found]
        queue = Queue(nodes, waiting, whole_cluster=not node)
        gpus, next_offset = page.cut((each, capacity) for each in nodes for capacity in each.gpus)
        return answer(api.Gpus([gpu_view(*entry, queue.held_back_on(*entry)) for entry in gpus], next_offset))

    @routes.add("GET", "history", "user", {200: api.History})
    def get_history(
        gpu: Word,
        node: OptionalWord = None,
        since: Time = None,
        until: Time = None,
        points: Annotated[int, Query(ge=10, le=25_000, description="The most points to return")] = 4000,
    ) -> Response:
        """One GPU's memory range and mean utilisation, by index or UUID. The default is the last hour."""
        now = service.clock()
        span = parse_span(since or "1h", until, now)
        with service.database.read() as connection:
            nodes = service.nodes.some(connection, node or None)
            if node and not nodes:
                raise unknown_node(node)
            owners = [each for each in nodes if any(gpu == g.device.uuid for g in each.state.reading.gpus)] or nodes
            if len(owners) != 1 and not (owners and gpu.startswith(("GPU-", "MIG-"))):
                raise RequestError(400, "Name the node too, as in `node=NAME&gpu=0`.")
            owner = max(owners, key=lambda each: each.state.last_seen)
            # History is stored by UUID, so it is also available for a GPU that has been removed.
            removed = gpu.startswith(("GPU-", "MIG-")) and all(gpu != g.device.uuid for g in owner.state.reading.gpus)
            device = None if removed else find_device(owner, gpu)
            uuid, tier_s = device.uuid if device else gpu, history.tier_for(span, now, service.settings.retention)
            step_s = tier_s * max(1, math.ceil((span[1] - span[0]) / tier_s / (points - 2)))
            found = history.read(connection, owner.name, uuid, span, tier_s, step_s)
            percentages = history.read_utilization(connection, owner.name, [uuid], span, tier_s)[uuid]
        ratios = {at: round(percent / 100, 3) for at, percent in means(percentages.items(), step_s).items()}
        listed = [api.Point(api.to_datetime(at), *pair, ratios.get(at)) for at, pair in found.items()]
        total_bytes = device.total_bytes if device else None
        return answer(api.History(owner.name, uuid, total_bytes, step_s, owner.state.simulated, listed))
