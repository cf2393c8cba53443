"""The built-in web page. Its files hold no data, so they need no token."""

import hashlib
from importlib.resources import files
from pathlib import PurePosixPath

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse

from gpuroom_core.errors import RequestError

# `mimetypes` is not used, because the system's table can be wrong and browsers refuse a module of the wrong type.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # so that the browser itself refuses innerHTML
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def add_page(app: FastAPI, prefix: str) -> None:
    folder = files("gpuroom_service.web") / "static"
    contents = {
        file.name: file.read_bytes() for file in folder.iterdir() if PurePosixPath(file.name).suffix in _MEDIA_TYPES
    }
    tags = {name: f'"{hashlib.sha256(content).hexdigest()[:16]}"' for name, content in contents.items()}

    @app.get("/static/{name}", include_in_schema=False)
    async def get_file(request: Request, name: str) -> Response:
        if name not in contents:
            raise RequestError(404, "The page has no such file. Reload it.")
        headers = _HEADERS | {"ETag": tags[name]}
        if tags[name] in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(contents[name], media_type=_MEDIA_TYPES[PurePosixPath(name).suffix], headers=headers)

    @app.get("/", include_in_schema=False)
    async def get_page(request: Request) -> Response:
        return await get_file(request, "index.html")

    if prefix:

        @app.get(prefix, include_in_schema=False)
        async def add_slash() -> Response:
            """The page's addresses are relative, so they only work from `/prefix/`."""
            return RedirectResponse(f"{prefix}/")
