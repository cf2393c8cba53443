"""The whole cluster in one small response, for the web page. It is cached and shared by all open pages."""

import asyncio
import time
import zlib
from collections import Counter
from datetime import datetime

import msgspec
from fastapi import Request, Response
from msgspec import Struct

from gpuroom_core.alerts.near_oom import soonest_oom_s
from gpuroom_core.placement.choice import offered_bytes
from gpuroom_core.placement.queue import Queue
from gpuroom_core.placement.room import GpuCapacity, NodeCapacity
from gpuroom_core.text import name_order
from gpuroom_core.views import claim_view
from gpuroom_core.wire import alert_api, api
from gpuroom_core.wire.faults import sentence_of
from gpuroom_core.wire.values import AnySeverity
from gpuroom_service.cluster.alerts import firing_alerts
from gpuroom_service.cluster.queries import node_view
from gpuroom_service.notify.failures import delivery_failures
from gpuroom_service.service import Service
from gpuroom_service.store.claims import waiting_claims
from gpuroom_service.store.nodes import Node
from gpuroom_service.store.silences import active_silences
from gpuroom_service.web.pacing import paced
from gpuroom_service.web.routing import Routes

_MAX_ALERTS = 200
_MAX_WAITING = 20
# A response is cached for this multiple of the time it took to build, which limits the page's load on the server.
_REUSE_RATIO = 20
REUSE_S = (1.0, 5.0)


class Holder(Struct, omit_defaults=True, gc=False):
    user: str | None
    used_bytes: int | None
    claimed_bytes: int = 0  # claimed by this user, and not yet in use
    user_is_uncertain: bool = False


class OverviewGpu(Struct, omit_defaults=True, gc=False):
    """A field that is left out is unknown, false or empty."""

    label: str
    name: str | None
    total_bytes: int | None
    partitioned: bool = False
    unhealthy: bool = False
    unavailable: str | None = None
    severity: AnySeverity | None = None  # of its most severe alert that is not info or silenced
    reserved_bytes: int | None = None
    used_bytes: int | None = None
    peak_bytes: int | None = None
    room_bytes: int | None = None  # what a request for any GPU can get; unknown if none is sent to this one
    free: bool = False  # it has room and no job
    held_back_for: list[str | None] = []  # users
    busy: bool = False
    given_to: str | None = None  # a Slurm job or pod; only if no job is on the GPU, and it would otherwise look free
    used_by_jobs: list[str] = []  # the Slurm jobs or pods that have it; only if its processes are unknown
    utilization_ratio: float | None = None
    oom_in_seconds: float | None = None
    holders: list[Holder] = []
    last_users: list[str] = []  # only if its node is down: who had it in the last report


class OverviewNode(Struct, omit_defaults=True, gc=False):
    node: str
    up: bool
    last_seen: datetime
    gpus: list[OverviewGpu]
    problems: list[str] = []
    managed: bool = False


class Overview(Struct):
    time: datetime
    simulated: bool
    nodes: list[OverviewNode]
    alerts: list[alert_api.AlertView]  # the most severe alerts that are not info or silenced
    alert_count: int
    waiting: list[api.ClaimView]  # the head of the queue
    waiting_count: int
    failing_recipients: int  # that do not get their alerts


def add_overview_route(routes: Routes, service: Service) -> None:
    cache_lock, plain, packed, valid_span = asyncio.Lock(), b"", b"", (0.0, 0.0)

    def rebuild() -> None:
        nonlocal plain, packed, valid_span
        now, started = service.clock(), time.monotonic()
        plain = msgspec.json.encode(_overview(service, now))
        packed = zlib.compress(plain, 1, wbits=31)
        shortest_s, longest_s = REUSE_S
        valid_span = now, now + min(longest_s, max(shortest_s, _REUSE_RATIO * (time.monotonic() - started)))

    @routes.add("GET", "overview", "user", {200: Overview})
    async def get_overview(request: Request) -> Response:
        """The data for the web page, up to 5 s old. Its format changes with the page, so programs should use `gpus`."""
        async with cache_lock:
            if not valid_span[0] <= service.clock() < valid_span[1]:
                await asyncio.to_thread(rebuild)
        if "gzip" not in request.headers.get("accept-encoding", ""):
            return Response(plain, media_type="application/json")
        return Response(packed, media_type="application/json", headers={"Content-Encoding": "gzip"})


def _overview(service: Service, now: float) -> Overview:
    with service.database.read() as connection:
        nodes, silences = service.nodes.all(connection), active_silences(connection, now)
        failures = delivery_failures(connection, service.address_book.routes, now)
        waiting = waiting_claims(connection, now, None, nodes)
    alerts = [each for each in firing_alerts(nodes, silences, now) if each.needs_attention]
    worst = {(each.node.name, each.alert.finding.gpu_label): str(each.alert.finding.severity) for each in alerts[::-1]}
    queue = Queue([node.capacity(now) for node in nodes], waiting, whole_cluster=True)
    return Overview(
        api.to_datetime(now),
        service.is_simulated(),
        [_node(node, queue, worst, now) for node in paced(sorted(nodes, key=lambda node: name_order(node.name)))],
        [each.view(now) for each in alerts[:_MAX_ALERTS]],
        len(alerts),
        [claim_view(claim) for claim in waiting[:_MAX_WAITING]],
        len(waiting),
        len(failures),
    )


def _node(node: Node, queue: Queue, worst: dict[tuple[str, str | None], str], now: float) -> OverviewNode:
    view, left = node_view(node, now), queue.left_on(node.capacity(now))
    gpus = [_gpu(left, capacity, view.up) for capacity in left.gpus]
    for gpu in gpus:
        gpu.severity = worst.get((node.name, gpu.label))
    return OverviewNode(node.name, view.up, view.last_seen, gpus, view.problems if view.up else [], view.managed)


def _gpu(node: NodeCapacity, capacity: GpuCapacity, up: bool) -> OverviewGpu:
    """If the node is down, the readings are left out, because they are stale."""
    gpu, device = capacity.gpu, capacity.gpu.device
    shown = OverviewGpu(device.label, device.name, device.total_bytes, device.partitioned)
    if up:
        shown.unhealthy, shown.unavailable, shown.busy = (
            bool(gpu.fault),
            sentence_of(capacity.unavailable),
            capacity.busy,
        )
        shown.reserved_bytes, shown.room_bytes = device.reserved_bytes or None, offered_bytes(node, capacity)
        shown.free = bool(shown.room_bytes) and not capacity.busy
        shown.used_bytes, shown.peak_bytes = gpu.used_bytes, gpu.peak_bytes
        shown.utilization_ratio = gpu.vitals.utilization_ratio if gpu.vitals else None
        shown.oom_in_seconds, shown.holders = soonest_oom_s(gpu), _holders(capacity)
        shown.held_back_for = [share.claim.user for share in capacity.held_back if share.held_bytes]
        if capacity.is_given_but_empty:
            shown.given_to = gpu.allocations[0].job.id
        if gpu.processes is None:
            shown.used_by_jobs = [allocation.job.id for allocation in gpu.allocations]
    else:
        shown.last_users = sorted({holder.user for holder in _holders(capacity) if holder.user})
    return shown


def _holders(capacity: GpuCapacity) -> list[Holder]:
    holders: dict[tuple[str | None, bool], Holder] = {}
    processes = capacity.gpu.processes or ()
    for process in processes:
        user, is_uncertain = process.identity.user, process.identity.user_is_uncertain
        holder = holders.setdefault((user, is_uncertain), Holder(user, None, user_is_uncertain=is_uncertain))
        if process.used_bytes is not None:
            holder.used_bytes = (holder.used_bytes or 0) + process.used_bytes
    if capacity.claims:
        used_by_claim: Counter[str | None] = Counter()
        for process in processes:
            used_by_claim[(capacity.matches or {}).get(process.id)] += process.used_bytes or 0
        for claim in capacity.claims:
            holder = holders.setdefault((claim.user, False), Holder(claim.user, 0))
            holder.claimed_bytes += max(0, claim.held_bytes[capacity.gpu.device.uuid] - used_by_claim[claim.id])
    return list(holders.values())
