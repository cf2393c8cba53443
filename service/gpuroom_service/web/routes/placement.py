"""Routes for advice and claims."""

import asyncio
from typing import Annotated, Literal

from fastapi import Header, Query, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.concurrency import run_in_threadpool

from gpuroom_core.views import claim_view
from gpuroom_core.wire import api
from gpuroom_core.wire.report import MAX_GPUS
from gpuroom_core.wire.values import PlacementPolicy
from gpuroom_service.cluster.advice import advise
from gpuroom_service.service import Service
from gpuroom_service.store.claims import waiting_claims
from gpuroom_service.store.endings import find_runs
from gpuroom_service.web.access import presented_token
from gpuroom_service.web.bodies import MAX_OUTCOME_BODY_BYTES, answer, read_body
from gpuroom_service.web.routing import Id, OptionalWord, Page, Routes, caller

IdempotencyKey = Annotated[
    str | None, Header(description="A random text. A request that is sent again with it takes no second claim.")
]


def add_placement_routes(routes: Routes, service: Service) -> None:
    @routes.add("GET", "advice", "user", {200: api.Advice, 409: api.Refused})
    def get_advice(
        mem: OptionalWord = None,
        count: Annotated[int, Query(ge=1, le=MAX_GPUS)] = 1,
        node: OptionalWord = None,
        model: OptionalWord = None,
        uuids: Annotated[str | None, Query(max_length=16384, description="Separated by commas")] = None,
        policy: PlacementPolicy = "spread",
        outside_allocation: bool = False,
        format: Literal["json", "text"] = "json",
        node_like: OptionalWord = None,
    ) -> Response:
        """Which GPUs have room for `mem` each, and why. Makes no claim. `format=text` gives the indices, or -1."""
        body = api.ClaimRequest(mem or None, count, node or None, model, uuids, policy, outside_allocation)
        advice = advise(service, body, node_like)
        if isinstance(advice, api.Refused):
            return PlainTextResponse("-1\n", 409) if format == "text" else answer(advice, 409)
        return PlainTextResponse(f"{advice.cuda_visible_devices}\n") if format == "text" else answer(advice)

    @routes.add("POST", "claims", "user", {201: api.Grant, 202: api.Grant, 409: api.Refused}, api.ClaimRequest)
    async def create_claim(request: Request, idempotency_key: IdempotencyKey = None) -> Response:
        """Choose GPUs and claim the room. With `wait`, a claim that does not fit yet joins the queue (202)."""
        body = await read_body(request, api.ClaimRequest)
        grant = await run_in_threadpool(service.claims.create, body, caller(request).name, idempotency_key)
        return answer(grant, 201 if grant.state == "held" else 202)

    @routes.add("POST", "claims/register", "user", {200: api.Grant}, api.NodeClaim)
    async def register_claim(request: Request) -> Response:
        """For `gpuroom run`: tell the server of a claim that the node granted while the server was away."""
        body = await read_body(request, api.NodeClaim)
        return answer(await run_in_threadpool(service.claims.register, body, caller(request).name))

    @routes.add("PUT", "claims/{claim_id}", "secret", {200: api.Grant, 409: api.Refused})
    def renew_claim(request: Request, claim_id: Id) -> Response:
        """Renew a claim, with its secret as the bearer token. A waiting claim is granted once it fits."""
        return answer(service.claims.renew(claim_id, _secret(request)))

    @routes.add("DELETE", "claims/{claim_id}", "secret", {204: None})
    def release_claim(request: Request, claim_id: Id) -> Response:
        service.claims.release(claim_id, _secret(request))
        return Response(status_code=204)

    @routes.add("POST", "claims/{claim_id}/outcome", "secret", {204: None}, api.Outcome)
    async def finish_claim(request: Request, claim_id: Id) -> Response:
        """Release a claim, and record how its job ended."""
        outcome = await read_body(request, api.Outcome, MAX_OUTCOME_BODY_BYTES)
        await asyncio.to_thread(service.claims.release, claim_id, _secret(request), outcome)
        return Response(status_code=204)

    @routes.add("GET", "claims", "user", {200: api.Claims})
    def list_claims(page: Page, node: OptionalWord = None) -> Response:
        """The claims that hold room, then the waiting claims."""
        now = service.clock()
        with service.database.read() as connection:
            nodes = service.nodes.some(connection, node or None)
            queue = waiting_claims(connection, now, node or None, nodes)
        claims, next_offset = page.cut([*(claim for each in nodes for claim in each.state.held_claims(now)), *queue])
        return answer(api.Claims([claim_view(claim) for claim in claims], next_offset))

    @routes.add("POST", "runs", "user or agent", {204: None}, api.EndedRun)
    async def record_run(request: Request) -> Response:
        """Record how a job ended, also if the server never knew its claim. It is safe to send twice."""
        run = await read_body(request, api.EndedRun, MAX_OUTCOME_BODY_BYTES)
        await asyncio.to_thread(service.claims.record_ended_run, run)
        return Response(status_code=204)

    @routes.add("GET", "runs", "user", {200: api.Runs})
    def list_runs(page: Page, user: OptionalWord = None, command_key: OptionalWord = None) -> Response:
        """Finished jobs that `gpuroom run` started, newest first."""
        wanted = {name: value for name, value in (("user", user), ("command_key", command_key)) if value}
        with service.database.read() as connection:
            return answer(api.Runs(*page.finish(find_runs(connection, wanted, page.offset, page.limit + 1))))


def _secret(request: Request) -> str | None:
    """None for an admin."""
    return None if request.state.token_info else presented_token(request) or ""
