"""The route that agents post to.

Reports are nearly all of a server's requests, so this route does not go through FastAPI. That would add about a quarter
to the cost of a report.
"""

from fastapi import Request, Response
from starlette.exceptions import HTTPException

from gpuroom_core.errors import RequestError
from gpuroom_core.wire.report import Batch, Receipt
from gpuroom_service.service import Service
from gpuroom_service.web.access import ANONYMOUS, Access
from gpuroom_service.web.bodies import MAX_REPORT_BODY_BYTES, answer, read_body
from gpuroom_service.web.rate_limit import RateLimit
from gpuroom_service.web.routing import API, Routes

PATH = f"{API}reports"


class ReportRoute:
    def __init__(self, routes: Routes, service: Service, access: Access) -> None:
        self._batcher, self._access = service.reports, access
        self._rate = RateLimit(service.clock, per_s=30, burst=600)
        routes.add("POST", PATH, "agent", {200: Receipt}, Batch, describe_only=True)(self.post_reports)

    async def post_reports(self, request: Request) -> Response:
        """Store an agent's reports. An empty batch only asks for the server's time."""
        if request.method != "POST":
            raise HTTPException(405, headers={"Allow": "POST"})
        token = await self._access.admit(request, "agent") or ANONYMOUS
        batch = await read_body(request, Batch, MAX_REPORT_BODY_BYTES)
        for node in {report.node for report in batch.reports}:
            if token.node not in (None, node):
                raise RequestError(403, f"This token is for the node '{token.node}', not '{node}'. Check --node.")
            self._rate.spend(node, "this node")
        return answer(await self._batcher.store(batch))
