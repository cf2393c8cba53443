"""Declare each route together with its access rule and its body types, so that neither can be forgotten.

The bodies are msgspec types, shared with the agent and the client. Their schemas go into FastAPI's OpenAPI document.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.openapi.utils import get_openapi
from pydantic import AfterValidator

from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.times import parse_time
from gpuroom_core.units import DAY_S
from gpuroom_core.wire.api import Problem
from gpuroom_core.wire.report import MAX_NAME_CHARS
from gpuroom_service.store.tokens import TokenInfo
from gpuroom_service.web.access import ANONYMOUS, Access, Need

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

API = "/api/v1/"
MAX_SPAN_S = 800 * DAY_S
_REF = "#/components/schemas/{name}"

Word = Annotated[str, Query(max_length=MAX_NAME_CHARS), AfterValidator(printable)]
OptionalWord = Annotated[str | None, Query(max_length=MAX_NAME_CHARS), AfterValidator(lambda t: t and printable(t))]
Time = Annotated[str | None, Query(max_length=64, description="How long ago (`15m`), or an RFC 3339 time")]
Id = Annotated[str, AfterValidator(printable)]


@dataclass
class _Page:
    offset: int
    limit: int

    def cut(self, items: Iterable[T]) -> tuple[list[T], int | None]:
        """This page of `items`, and the offset of the next if there is one."""
        return self.finish(list(islice(items, self.offset, self.offset + self.limit + 1)))

    def finish(self, fetched: list[T]) -> tuple[list[T], int | None]:
        """Like `cut`, for up to `limit + 1` items that were already fetched from `offset`."""
        return fetched[: self.limit], self.offset + self.limit if len(fetched) > self.limit else None


async def _page(
    offset: Annotated[int, Query(ge=0, le=10**7)] = 0, limit: Annotated[int, Query(ge=1, le=10_000)] = 1000
) -> _Page:
    return _Page(offset, limit)


Page = Annotated[_Page, Depends(_page)]


def caller(request: Request) -> TokenInfo:
    return request.state.token_info or ANONYMOUS


def parse_span(since: str, until: str | None, now: float) -> tuple[float, float]:
    start, end = parse_time(since, now), parse_time(until, now) if until else now
    if start > end:
        raise GpuroomError("`since` must come before `until`." if until else "`since` must not be in the future.")
    if end - start > MAX_SPAN_S:
        raise GpuroomError(f"The span is too long: the limit is {MAX_SPAN_S // DAY_S} days.")
    return start, end


class Routes:
    def __init__(self, app: FastAPI, access: Access) -> None:
        self._app, self._access = app, access
        self._types: list[type] = [Problem]
        self._described_only = APIRouter()

    def add(
        self,
        method: str,
        path: str,
        need: Need,
        answers: Mapping[int, type | None],
        body: type | None = None,
        *,
        describe_only: bool = False,
    ) -> Callable[[F], F]:
        """A `path` without a leading slash is under /api/v1/. `str` stands for plain text, None for no body.

        With `describe_only`, the route is in the OpenAPI document, but FastAPI does not serve it.
        """
        path = path if path.startswith("/") else API + path

        async def admit(request: Request) -> None:
            request.state.token_info = await self._access.admit(request, need)

        responses: dict[int | str, dict[str, Any]] = {status: self._content(kind) for status, kind in answers.items()}
        extra: dict[str, Any] = {} if need == "nothing" else {"security": [{"token": []}], "x-needs": need}
        if body:
            extra["requestBody"] = self._content(body)
        return (self._described_only if describe_only else self._app).api_route(
            path,
            methods=[method],
            dependencies=[Depends(admit)],
            status_code=min(answers),
            response_class=Response,
            responses=responses | dict.fromkeys(("4XX", 503), self._content(Problem)),
            openapi_extra=extra,
        )

    def openapi(self) -> dict[str, Any]:
        app = self._app
        if app.openapi_schema is None:
            routes = [*self._described_only.routes, *app.routes]
            document = get_openapi(title=app.title, version=app.version, description=app.description, routes=routes)
            _, schemas = msgspec.json.schema_components(self._types, ref_template=_REF)
            components = {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
            app.openapi_schema = document | {"components": components}
        return app.openapi_schema

    def _content(self, kind: type | None) -> dict[str, Any]:
        if kind is None:
            return {}
        if kind is str:
            return {"content": {"text/plain": {"schema": {"type": "string"}}}}
        if kind is list:
            return {"content": {"application/json": {"schema": {"type": "array"}}}}
        self._types.append(kind)
        return {"content": {"application/json": {"schema": {"$ref": _REF.format(name=kind.__name__)}}}}
