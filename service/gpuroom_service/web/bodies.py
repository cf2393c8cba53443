"""Read request bodies within their limits, and write answers that the caller's version can read."""

import difflib
import zlib
from collections.abc import Iterable
from contextvars import ContextVar
from typing import TypeVar

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from gpuroom_core.errors import RequestError
from gpuroom_core.text import printable
from gpuroom_core.units import KIB, MIB
from gpuroom_core.wire.compatibility import RELEASED_REQUEST_FIELDS, STRICT_REQUESTS, answer_for_released_client
from gpuroom_core.wire.scrubbing import decode_printable

S = TypeVar("S", bound=msgspec.Struct)

MAX_REPORT_BODY_BYTES = 8 * MIB
MAX_OUTCOME_BODY_BYTES = 512 * KIB
MAX_BODY_BYTES = 64 * KIB
_MAX_FIELDS_CHECKED = 32

# Whether the current request came with a version header. Only such a caller accepts alert kinds that it does not know.
caller_sent_version: ContextVar[bool] = ContextVar("caller_sent_version", default=False)


def answer(body: object, status: int = 200) -> Response:
    readable = body if caller_sent_version.get() else answer_for_released_client(body)
    return Response(msgspec.json.encode(readable), status, media_type="application/json")


async def read_body(request: Request, kind: type[S], limit_bytes: int = MAX_BODY_BYTES) -> S:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit_bytes:
        raise _too_large(limit_bytes)
    chunks, size_bytes = list[bytes](), 0
    try:
        async for chunk in request.stream():
            chunks += [chunk] if chunk else []  # A single chunk is then not copied when they are joined.
            if (size_bytes := size_bytes + len(chunk)) > limit_bytes:
                raise _too_large(limit_bytes)
    except ClientDisconnect:
        raise RequestError(400, "The body was cut off.") from None
    content = _unpacked(b"".join(chunks), request.headers.get("content-encoding", "identity").lower(), limit_bytes)
    if len(content) > limit_bytes:
        raise _too_large(limit_bytes)
    try:
        if kind in RELEASED_REQUEST_FIELDS and not caller_sent_version.get():
            _refuse_misspelled_fields(msgspec.json.decode(content or b"{}", type=dict[str, msgspec.Raw]), kind)
        return decode_printable(content or b"{}", kind)
    except msgspec.ValidationError as error:
        raise RequestError(422, f"The body is not as /docs describes it: {printable(str(error), 300)}.") from None
    except RecursionError:
        raise RequestError(400, "The body is nested too deeply.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise RequestError(400, f"The body is not JSON: {printable(str(error), 300)}.") from None


def _too_large(limit_bytes: int) -> RequestError:
    return RequestError(413, f"The body is too large: the limit is {limit_bytes // KIB} KiB, also once unpacked.")


def _refuse_misspelled_fields(names: Iterable[str], kind: type[msgspec.Struct]) -> None:
    """An unknown field from a gpuroom client is a newer feature. In a request that a person wrote, it may be a typo."""
    known = kind.__struct_fields__
    for name in [name for name in names if name not in known][:_MAX_FIELDS_CHECKED]:
        similar = difflib.get_close_matches(name[:64].lower(), known, 1, 0.65)
        if similar or kind in STRICT_REQUESTS:
            fix = f"Did you mean `{similar[0]}`?" if similar else "/docs lists the fields."
            raise RequestError(422, f"The body has the unknown field `{printable(name, 64)}`. {fix}")


def _unpacked(body: bytes, encoding: str, limit_bytes: int) -> bytes:
    if encoding == "identity":
        return body
    if encoding != "gzip":
        raise RequestError(415, "The body's Content-Encoding must be gzip, or none.")
    try:
        return zlib.decompressobj(wbits=31).decompress(body, limit_bytes + 1)
    except zlib.error:
        raise RequestError(400, "The body is not gzip, as its Content-Encoding says.") from None
