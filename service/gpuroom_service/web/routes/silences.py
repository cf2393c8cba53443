"""Routes about an admin's silences, and about the snoozes of job owners."""

import asyncio

from fastapi import Request, Response

from gpuroom_core.errors import RequestError
from gpuroom_core.wire import alert_api
from gpuroom_service.cluster.silence_requests import new_silence, new_snooze, preview_silence
from gpuroom_service.service import Service
from gpuroom_service.settings import Settings
from gpuroom_service.store.nodes import Node
from gpuroom_service.store.silences import active_silences, add_silence, remove_silence, remove_snooze
from gpuroom_service.web.access import proven_users
from gpuroom_service.web.bodies import answer, read_body
from gpuroom_service.web.routing import Id, OptionalWord, Page, Routes, caller

_HOW_TO_PROVE = (
    "Set GPUROOM_TOKEN to a token that is named like your user; an admin makes one with "
    "`gpuroom token create YOUR_USER_NAME --role user`."
)


def add_silence_routes(routes: Routes, service: Service) -> None:
    settings = service.settings

    def read_nodes() -> list[Node]:
        with service.database.read() as connection:
            return service.nodes.all(connection)

    def save(silence: alert_api.Silence) -> Response:
        return answer(service.writer.commit(lambda connection: add_silence(connection, silence, service.clock())), 201)

    @routes.add("GET", "silences", "user", {200: alert_api.Silences})
    def list_silences(page: Page) -> Response:
        with service.database.read() as connection:
            return answer(alert_api.Silences(*page.cut(active_silences(connection, service.clock()))))

    @routes.add("POST", "silences", "admin", {201: alert_api.Silence}, alert_api.SilenceRequest)
    async def create_silence(request: Request) -> Response:
        body, author = await read_body(request, alert_api.SilenceRequest), caller(request).name
        return await asyncio.to_thread(lambda: save(new_silence(body, author, read_nodes(), service.clock())))

    @routes.add("POST", "silences/preview", "user", {200: alert_api.SilencePreview}, alert_api.SilenceRequest)
    async def preview(request: Request) -> Response:
        """The firing alerts that this silence would match. Nothing is added."""
        body = await read_body(request, alert_api.SilenceRequest)

        def look() -> Response:
            nodes, now = read_nodes(), service.clock()
            return answer(preview_silence(new_silence(body, "", nodes, now), nodes, now))

        return await asyncio.to_thread(look)

    @routes.add("DELETE", "silences/{silence_id}", "admin", {204: None})
    def delete_silence(silence_id: Id) -> Response:
        service.writer.commit(lambda connection: remove_silence(connection, silence_id, service.clock()))
        return Response(status_code=204)

    @routes.add("GET", "viewer", "user", {200: alert_api.Viewer})
    def get_viewer(request: Request) -> Response:
        """The users whose alerts you may snooze."""
        return answer(alert_api.Viewer(proven_users(request, caller(request), settings)))

    @routes.add("POST", "alerts/{alert_id}/snooze", "user", {201: alert_api.Silence}, alert_api.SnoozeRequest)
    async def snooze(request: Request, alert_id: Id) -> Response:
        """Stop your own messages about an alert on your job, until the time is over or it becomes more severe."""
        body = await read_body(request, alert_api.SnoozeRequest)
        return await asyncio.to_thread(
            lambda: save(
                new_snooze(
                    alert_id, _owners(request, settings, body.user), body.duration, read_nodes(), service.clock()
                )
            )
        )

    @routes.add("DELETE", "alerts/{alert_id}/snooze", "user", {204: None})
    def end_snooze(request: Request, alert_id: Id, user: OptionalWord = None) -> Response:
        owners = _owners(request, settings, user)
        if not service.writer.commit(
            lambda c: any(remove_snooze(c, alert_id, owner, service.clock()) for owner in owners)
        ):
            raise RequestError(
                404, f"{owners[0]} has not snoozed this alert. `gpuroom silence list` shows the snoozes."
            )
        return Response(status_code=204)


def _owners(request: Request, settings: Settings, named: str | None) -> list[str]:
    """An admin can act for any user. For anyone else, the name in the request proves nothing."""
    users = proven_users(request, caller(request), settings)
    if named and (named in users or caller(request).role == "admin"):
        return [named]
    if not users:
        raise RequestError(403, f"The server cannot tell who you are. {_HOW_TO_PROVE}")
    if named:
        raise RequestError(403, f"The server knows you as {users[0]}, and not as {named}. {_HOW_TO_PROVE}")
    return users
