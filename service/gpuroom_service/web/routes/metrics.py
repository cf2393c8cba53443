"""Routes for Prometheus and for health checks."""

import math
import threading
import zlib
from collections.abc import Callable, Iterable
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Query, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from gpuroom_core.errors import GpuroomError, RequestError
from gpuroom_service.metrics.cluster import render_cluster
from gpuroom_service.metrics.dcgm import render_dcgm
from gpuroom_service.metrics.exposition import TextPieces
from gpuroom_service.notify.failures import count_unsent, delivery_failures
from gpuroom_service.service import Service
from gpuroom_service.store.history import journal_age_s
from gpuroom_service.store.nodes import Node, count_nodes
from gpuroom_service.web.bodies import answer
from gpuroom_service.web.pacing import paced
from gpuroom_service.web.routing import OptionalWord, Routes

_NODES_PER_SHARD = 128
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
Shard = Annotated[int, Query(ge=0, lt=1024)]
Shards = Annotated[int, Query(ge=1, le=1024)]


def add_metric_routes(routes: Routes, service: Service) -> None:
    # Render one scrape at a time, so that concurrent scrapes cannot starve ingest and advice.
    scrape_lock = threading.Lock()

    def scrape(
        request: Request, node: str | None, shard: int, shards: int, render: Callable[[Iterable[Node]], TextPieces]
    ) -> Response:
        if shard >= shards:
            raise GpuroomError("`shard` counts from 0 and must be below `shards`.")
        if not scrape_lock.acquire(timeout=8):
            raise RequestError(429, "Too many scrapes at once. Scrape less often.", "rate_limited")
        try:
            with service.database.read() as connection:
                nodes = service.nodes.some(connection, node or None)
            pieces = render(paced(each for each in nodes if zlib.crc32(each.name.encode()) % shards == shard))
        finally:
            scrape_lock.release()
        if "gzip" not in request.headers.get("accept-encoding", ""):
            return Response(b"".join(pieces), media_type=_TEXT_FORMAT)
        compressor = zlib.compressobj(1, wbits=31)
        packed = b"".join(map(compressor.compress, pieces)) + compressor.flush()
        return Response(packed, media_type=_TEXT_FORMAT, headers={"Content-Encoding": "gzip"})

    def own_health() -> bytes:
        with service.database.read() as connection:
            alert_routes = service.address_book.routes
            service.metrics.unsent_notifications.set(count_unsent(connection, alert_routes, service.clock()).total())
            failing = [failure.route for failure in delivery_failures(connection, alert_routes, service.clock())]
            for label in alert_routes:
                service.metrics.failing_recipients.labels(label).set(failing.count(label))
            service.metrics.journal_age_s.set(journal_age_s(connection, service.clock()))
        return generate_latest(service.metrics.registry)

    @routes.add("GET", "/metrics", "user", {200: str})
    def get_metrics(request: Request, node: OptionalWord = None, shard: Shard = 0, shards: Shards = 1) -> Response:
        """The cluster's metrics. Shard 0 also has the server's own metrics."""

        def render(nodes: Iterable[Node]) -> TextPieces:
            pieces = render_cluster(nodes, service.clock(), service.settings.process_metrics_per_gpu)
            return pieces if shard or node else [*pieces, own_health()]

        return scrape(request, node, shard, shards, render)

    @routes.add("GET", "/metrics/dcgm", "user", {200: str})
    def get_dcgm_metrics(request: Request, node: OptionalWord = None, shard: Shard = 0, shards: Shards = 1) -> Response:
        with_pods = service.settings.process_metrics_per_gpu > 0
        return scrape(
            request, node, shard, shards, lambda nodes: render_dcgm(nodes, service.clock(), with_pods=with_pods)
        )

    @routes.add("GET", "/metrics/targets", "user", {200: list})
    def list_targets(request: Request) -> Response:
        """For Prometheus's `http_sd_configs`: one target for each shard of about a thousand GPUs."""
        with service.database.read() as connection:
            needed = max(1, count_nodes(connection) / _NODES_PER_SHARD)
        shards = 2 ** math.ceil(math.log2(needed))  # so that the count seldom changes
        address = request.headers.get("host") or urlsplit(service.settings.external_url).netloc
        labels = [
            {"__param_shard": str(shard), "__param_shards": str(shards), "shard": str(shard)} for shard in range(shards)
        ]
        return answer([{"targets": [address], "labels": own} for own in labels])

    @routes.add("GET", "/healthz", "nothing", {200: str})
    async def get_health() -> Response:
        """Succeeds if the server process responds."""
        return PlainTextResponse("ok\n")

    @routes.add("GET", "/readyz", "nothing", {200: str})
    async def get_readiness() -> Response:
        """Succeeds if the database accepts writes."""
        if not service.is_ready():
            # This route needs no token, so the cause is given only in the server's log.
            raise RequestError(503, "The database does not take writes. The server's log has the cause.")
        return PlainTextResponse("ok\n")
