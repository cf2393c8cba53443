"""Limits on how much and how often. Past them comes a quick 4xx."""

import zlib
from collections.abc import Callable
from typing import TypeVar

import msgspec
from starlette.requests import ClientDisconnect, Request

from gpuroom_core.errors import RequestError
from gpuroom_core.text import printable
from gpuroom_core.units import KIB, MIB
from gpuroom_core.wire.scrubbing import decode_printable

S = TypeVar("S", bound=msgspec.Struct)

MAX_REPORT_BODY_BYTES = 8 * MIB
MAX_BODY_BYTES = 64 * KIB
_MAX_CALLERS = 100_000


class RateLimit:
    """A token bucket for each caller."""

    def __init__(self, clock: Callable[[], float], per_s: float, burst: float) -> None:
        self._clock, self._per_s, self._burst = clock, per_s, burst
        self._buckets: dict[str, tuple[float, float]] = {}

    def spend(self, caller: str, described: str) -> None:
        now = self._clock()
        left, at = self._buckets.get(caller, (self._burst, now))
        left = min(self._burst, left + max(0.0, now - at) * self._per_s)
        if left < 1:
            raise RequestError(429, f"Too many requests from {described}: the limit is {self._per_s:g} a second.")
        if len(self._buckets) >= _MAX_CALLERS:
            self._buckets.clear()
        self._buckets[caller] = (left - 1, now)


async def read_body(request: Request, kind: type[S], limit_bytes: int = MAX_BODY_BYTES) -> S:
    too_large = RequestError(413, f"The body is too large: the limit is {limit_bytes // KIB} KiB, also once unpacked.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit_bytes:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit_bytes:
                raise too_large
    except ClientDisconnect:
        raise RequestError(400, "The body was cut off.") from None
    content = _unpacked(bytes(body), request.headers.get("content-encoding", "identity").lower(), limit_bytes)
    if len(content) > limit_bytes:
        raise too_large
    try:
        return decode_printable(content or b"{}", kind)
    except msgspec.ValidationError as error:
        raise RequestError(422, f"The body is not as /docs describes it: {printable(str(error), 300)}.") from None
    except RecursionError:
        raise RequestError(400, "The body is nested too deeply.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise RequestError(400, f"The body is not JSON: {printable(str(error), 300)}.") from None


def _unpacked(body: bytes, encoding: str, limit_bytes: int) -> bytes:
    if encoding == "identity":
        return body
    if encoding != "gzip":
        raise RequestError(415, "The body's Content-Encoding must be gzip, or none.")
    try:
        return zlib.decompressobj(wbits=31).decompress(body, limit_bytes + 1)
    except zlib.error:
        raise RequestError(400, "The body is not gzip, as its Content-Encoding says.") from None
