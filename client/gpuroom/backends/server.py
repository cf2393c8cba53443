"""Answers from a gpuroom server."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpuroom.backends.api_client import ApiClient, call_placement
from gpuroom.backends.backend import JobQuery, JobRecord, Snapshot
from gpuroom.backends.own_claim import OwnClaim
from gpuroom.backends.server_claim_client import ServerClaimClient
from gpuroom.config.schema import ConfigFile
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.errors import RequestError, unknown_node
from gpuroom_core.wire import alert_api, api

if TYPE_CHECKING:
    from gpuroom.backends.top_answer import TopAnswer
    from gpuroom_core.wire.top_api import TopQuery

# Earlier runs only improve a guess, so a launch does not wait long for them.
_RUNS_TIMEOUT_S = 3
_MIN_HISTORY_STEPS = 8  # The server gives no fewer.


class ServerBackend:
    def __init__(self, config: ConfigFile, timeout_s: float, warn: Callable[[str], None]) -> None:
        self._client = ApiClient(config, timeout_s=timeout_s)
        self.url, self.claims = self._client.url, ServerClaimClient(self._client, config, warn)

    def advise(self, request: api.ClaimRequest) -> api.Advice:
        query = {
            name: getattr(request, name) for name in ("mem", "count", "node", "model", "policy", "outside_allocation")
        }
        query["uuids"] = None if request.uuids is None else ",".join(request.uuids)
        return call_placement(self._client, "GET", "advice", api.Advice, query=query)

    def claim(self, request: api.ClaimRequest, own: OwnClaim) -> api.Grant:
        return self.claims.claim(request, own)

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def gpus(self, node: str) -> list[api.GpuView]:
        return list(self._client.pages("gpus", api.Gpus, {"node": node}))

    def snapshot(self, node: str | None) -> Snapshot:
        pages, query = self._client.pages, {"node": node}
        nodes = list(pages("nodes", api.Nodes, query))
        if not nodes:
            raise unknown_node(node) if node else _no_nodes()
        gpus, alerts = list(pages("gpus", api.Gpus, query)), list(pages("alerts", alert_api.Alerts, query))
        claims, server = list(pages("claims", api.Claims, query)), self._client.call("GET", "server", api.Server)
        return Snapshot(gpus, nodes, alerts, claims, self.url, time=server.time)

    def top(self, query: "TopQuery") -> "TopAnswer":
        # Imported late, because `pick` must start quickly.
        from gpuroom.backends.server_top import ask_for_rows
        from gpuroom.backends.top_answer import answer_from_snapshot

        answer = ask_for_rows(self._client, query) or answer_from_snapshot(self.snapshot(query.selection.node), query)
        if not answer.page.totals.nodes:
            raise _no_nodes()
        return answer

    def history(self, gpu: api.GpuView, since_s: float, step_s: int) -> list[api.Point]:
        # The server divides the span by two less than `points`, and rounds up. These values make that exactly `step_s`.
        steps = max(_MIN_HISTORY_STEPS, int(since_s // step_s) + 2)
        query = {"node": gpu.node, "gpu": gpu.label, "since": f"{steps * step_s - 1}s", "points": steps + 2}
        return self._client.call("GET", "history", api.History, query=query).points

    def find_job(self, query: JobQuery) -> JobRecord | None:
        # Imported late, here and below, because it loads the post-mortem code, and `pick` must start quickly.
        from gpuroom.backends.server_jobs import find_job_on_server

        return find_job_on_server(self._client, query)

    def jobs_ended_between(self, start: float, end: float, node: str | None) -> list[JobRecord]:
        from gpuroom.backends.server_jobs import jobs_on_server

        return jobs_on_server(self._client, start, end, node)

    def runs(self, command_key: str) -> list[api.Run]:
        query = {"user": my_name(), "command_key": command_key, "limit": 50}
        status, content = self._client.exchange("GET", "runs", query=query, timeout_s=_RUNS_TIMEOUT_S)
        return self._client.decode(status, content, api.Runs).runs


def _no_nodes() -> RequestError:
    return RequestError(404, "No node has reported to the server yet.", "unknown_node")
