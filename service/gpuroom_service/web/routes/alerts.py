"""Routes about alerts and silences."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from fastapi import Request, Response

from gpuroom_core.alerts.finding import Alert, Finding
from gpuroom_core.alerts.view import alert_view
from gpuroom_core.wire import alert_api
from gpuroom_service.cluster.alerts import firing_alerts
from gpuroom_service.notify.channels import send
from gpuroom_service.notify.channels.chat import address_of
from gpuroom_service.notify.notification import DeliveryError, Notification
from gpuroom_service.service import Service
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.silences import active_silences, add_silence, remove_silence
from gpuroom_service.web.bodies import answer, read_body
from gpuroom_service.web.routing import Id, OptionalWord, Page, Routes, caller


def add_alert_routes(routes: Routes, service: Service) -> None:
    @routes.add("GET", "alerts", "user", {200: alert_api.Alerts})
    def list_alerts(page: Page, node: OptionalWord = None) -> Response:
        """The alerts that are firing, most severe first."""
        with service.database.read() as connection:
            nodes, silences = service.nodes.some(connection, node or None), active_silences(connection, service.clock())
        return answer(alert_api.Alerts(*page.cut(firing_alerts(nodes, silences))))

    @routes.add("POST", "alerts/test", "admin", {200: alert_api.RouteTests})
    def test_routes(user: OptionalWord = None) -> Response:
        """Send a test message on every route, ignoring its filters. A route to owners sends it to `user`."""
        now, settings = service.clock(), service.settings
        finding = Finding("test", "warning", "This is a test of gpuroom's alerts.", "Nothing needs doing.", user=user)
        view = alert_view("gpuroom", Alert(finding, now, now, now), simulated=False)

        def attempt(route: AlertRoute) -> alert_api.RouteTest:
            if route.to_owner and not (user and address_of(user, route, settings.owners)):
                return alert_api.RouteTest(
                    route.label, False, "it goes to owners; name one with an address, with --user"
                )
            try:
                send(route, [Notification(view, None, user if route.to_owner else None)], settings, now)
            except DeliveryError as error:
                return alert_api.RouteTest(route.label, False, str(error))
            return alert_api.RouteTest(route.label, True, None)

        with ThreadPoolExecutor(8) as pool:
            return answer(alert_api.RouteTests(list(pool.map(attempt, settings.routes))))

    @routes.add("GET", "silences", "user", {200: alert_api.Silences})
    def list_silences(page: Page) -> Response:
        with service.database.read() as connection:
            return answer(alert_api.Silences(*page.cut(active_silences(connection, service.clock()))))

    @routes.add("POST", "silences", "admin", {201: alert_api.Silence}, alert_api.SilenceRequest)
    async def create_silence(request: Request) -> Response:
        body, author = await read_body(request, alert_api.SilenceRequest), caller(request).name
        silence = await asyncio.to_thread(
            service.writer.commit, lambda c: add_silence(c, body, author, service.clock())
        )
        return answer(silence, 201)

    @routes.add("DELETE", "silences/{silence_id}", "admin", {204: None})
    def delete_silence(silence_id: Id) -> Response:
        service.writer.commit(lambda connection: remove_silence(connection, silence_id))
        return Response(status_code=204)
