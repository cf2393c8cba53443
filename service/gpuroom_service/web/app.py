"""The FastAPI application."""

from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from gpuroom_core import __version__
from gpuroom_core.errors import GpuroomError, NoRoom, RequestError
from gpuroom_core.text import printable
from gpuroom_core.wire.api import Problem, Refused
from gpuroom_core.wire.compatibility import VERSION_HEADER
from gpuroom_service.service import Service, unavailable
from gpuroom_service.store.database import UNAVAILABLE
from gpuroom_service.web.access import Access
from gpuroom_service.web.bodies import answer, caller_sent_version
from gpuroom_service.web.page import add_page
from gpuroom_service.web.routes import reports
from gpuroom_service.web.routes.alerts import add_alert_routes
from gpuroom_service.web.routes.cluster import add_cluster_routes
from gpuroom_service.web.routes.jobs import add_job_routes
from gpuroom_service.web.routes.metrics import add_metric_routes
from gpuroom_service.web.routes.overview import add_overview_route
from gpuroom_service.web.routes.placement import add_placement_routes
from gpuroom_service.web.routes.silences import add_silence_routes
from gpuroom_service.web.routes.top import add_top_route
from gpuroom_service.web.routes.usage import add_usage_routes
from gpuroom_service.web.routing import Routes

_DESCRIPTION = "Bytes are integers, times are RFC 3339, and `null` means unknown. Lists are paged by `next_offset`."
_EXTRA_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


def create_app(service: Service) -> ASGIApp:
    prefix = urlsplit(service.settings.public_url or "").path.rstrip("/")
    app: FastAPI = FastAPIOffline(title="gpuroom", version=__version__, description=_DESCRIPTION, redoc_url=None)
    app.router.redirect_slashes = False
    access = Access(service)
    routes = Routes(app, access)
    report_route = reports.ReportRoute(routes, service, access)
    for add in (add_cluster_routes, add_placement_routes, add_job_routes, add_alert_routes, add_metric_routes):
        add(routes, service)
    add_silence_routes(routes, service)
    add_usage_routes(routes, service)
    add_overview_route(routes, service)
    add_top_route(routes, service)
    add_page(app, prefix)
    app.openapi = routes.openapi  # type: ignore[method-assign]

    async def refuse(_: Request, error: Exception) -> Response:
        if isinstance(error, NoRoom):
            return answer(Refused(error.reasons[0], error.code, error.reasons, error.nodes_with_room), 409)
        refusal = _as_refusal(error)
        service.metrics.refusals.labels(refusal.status).inc()
        response = answer(Problem(str(refusal), refusal.code), refusal.status)
        response.headers.update(getattr(error, "headers", None) or _EXTRA_HEADERS.get(refusal.status, {}))
        return response

    for kind in (GpuroomError, RequestValidationError, HTTPException, *UNAVAILABLE):
        app.add_exception_handler(kind, refuse)

    async def enter(scope: Scope, receive: Receive, send: Send) -> None:
        # Some proxies strip the path prefix and some pass it on. ASGI expects it to be there.
        scope["root_path"] = prefix
        if not scope["path"].startswith(f"{prefix}/"):
            scope["path"] = prefix + scope["path"]
        request = Request(scope, receive)
        if scope["path"] != prefix + reports.PATH:
            caller_sent_version.set(VERSION_HEADER in request.headers)
            return await app(scope, receive, send)
        try:
            response = await report_route.post_reports(request)
        except (GpuroomError, HTTPException, *UNAVAILABLE) as error:
            response = await refuse(request, error)
        return await response(scope, receive, send)

    return enter


def _as_refusal(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, GpuroomError):
        return RequestError(422, str(error))
    if isinstance(error, RequestValidationError):
        faults = (f"`{fault['loc'][-1]}`: {fault['msg']}" for fault in error.errors())
        return RequestError(422, printable("; ".join(faults), 500) + ".")
    if isinstance(error, HTTPException):
        return RequestError(error.status_code, f"{error.detail}. /docs lists the routes.")
    return unavailable(error)
