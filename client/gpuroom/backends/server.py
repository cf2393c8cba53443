"""Answers from a gpuroom server."""

import time
from typing import Any, TypeVar

from gpuroom.backends.api_client import ApiClient, is_outage
from gpuroom.backends.backend import JobQuery, JobRecord, Snapshot
from gpuroom.backends.server_jobs import find_job_on_server, jobs_on_server
from gpuroom.backends.unsent_outcomes import UnsentOutcome, UnsentOutcomes
from gpuroom.config.loading import user_data_folder
from gpuroom.config.schema import ConfigFile
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.errors import GpuroomError, NoRoom, RequestError, unknown_node
from gpuroom_core.wire import api

T = TypeVar("T")

# Earlier runs only improve a guess, so a launch does not wait long for them.
_RUNS_TIMEOUT_S = 3


class ServerBackend:
    def __init__(self, config: ConfigFile, timeout_s: float) -> None:
        self._client = ApiClient(config, timeout_s=timeout_s)
        self._config, self.url = config, self._client.url
        self._secrets: dict[str, str | None] = {}  # by claim id

    def advise(self, request: api.ClaimRequest) -> api.Advice:
        query = {
            name: getattr(request, name) for name in ("mem", "count", "node", "model", "policy", "outside_allocation")
        }
        query["uuids"] = None if request.uuids is None else ",".join(request.uuids)
        return self._call_placement("GET", "advice", api.Advice, query=query)

    def claim(self, request: api.ClaimRequest) -> api.Grant:
        grant = self._call_placement("POST", "claims", api.Grant, body=request)
        self._secrets[grant.id] = grant.secret
        return grant

    def renew(self, claim_id: str) -> api.Grant:
        return self._call_placement("PUT", f"claims/{claim_id}", api.Grant, token=self._secrets[claim_id])

    def release(self, claim_id: str, outcome: api.Outcome | None, *, postpone: bool = False) -> None:
        secret, ended_at = self._secrets[claim_id], time.time()
        try:
            if not postpone:
                self._send_release(claim_id, secret, outcome)
                self.send_postponed()
                return
        except GpuroomError as error:
            if not is_outage(error):
                raise
        if outcome:
            self._unsent().add(UnsentOutcome(self.url, claim_id, secret, ended_at, outcome))

    def send_postponed(self) -> None:
        self._unsent().send_all(self.url, lambda each: self._send_release(each.claim_id, each.secret, each.outcome))

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def gpus(self, node: str) -> list[api.GpuView]:
        return list(self._client.pages("gpus", api.Gpus, {"node": node}))

    def snapshot(self, node: str | None) -> Snapshot:
        pages, query = self._client.pages, {"node": node}
        nodes = list(pages("nodes", api.Nodes, query))
        if not nodes:
            raise (
                unknown_node(node)
                if node
                else RequestError(404, "No node has reported to the server yet.", "unknown_node")
            )
        gpus, alerts = list(pages("gpus", api.Gpus, query)), list(pages("alerts", api.Alerts, query))
        return Snapshot(gpus, nodes, alerts, list(pages("claims", api.Claims, query)), self.url)

    def history(self, gpu: api.GpuView, since_s: float) -> list[api.Point]:
        query = {"node": gpu.node, "gpu": gpu.label, "since": f"{since_s:.0f}s", "points": 1000}
        return self._client.call("GET", "history", api.History, query=query).points

    def find_job(self, query: JobQuery) -> JobRecord | None:
        return find_job_on_server(self._client, query)

    def jobs_ended_between(self, start: float, end: float, node: str | None) -> list[JobRecord]:
        return jobs_on_server(self._client, start, end, node)

    def runs(self, command_key: str) -> list[api.Run]:
        query = {"user": my_name(), "command_key": command_key, "limit": 50}
        status, content = self._client.exchange("GET", "runs", query=query, timeout_s=_RUNS_TIMEOUT_S)
        return self._client.decode(status, content, api.Runs).runs

    def _send_release(self, claim_id: str, secret: str | None, outcome: api.Outcome | None) -> None:
        method, route = ("POST", f"claims/{claim_id}/outcome") if outcome else ("DELETE", f"claims/{claim_id}")
        self._call_placement(method, route, type(None), body=outcome, token=secret)

    def _unsent(self) -> UnsentOutcomes:
        return UnsentOutcomes(user_data_folder(self._config))

    def _call_placement(self, method: str, route: str, answer: type[T], **request: Any) -> T:
        status, content = self._client.exchange(method, route, **request)
        if status == 409:
            refused = self._client.decode(200, content, api.Refused)
            raise NoRoom(refused.code, refused.reasons)
        return self._client.decode(status, content, answer)
