"""Prometheus's HTTP API."""

import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from gpuroom_agent.sources.exporters.endpoint import Answer, Endpoint, NoAnswer, TooLarge, TooSlow
from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.units import MIB

T = TypeVar("T")

_TIMEOUT_S = 150.0  # Prometheus gives up after 2 minutes by default, and its own error says more.
_MAX_ANSWER_BYTES = 64 * MIB
_RETRY_PAUSES_S = (1, 4, 15)
_MAX_WARNINGS = 3
_TOO_MUCH = re.compile(r"too many samples|maximum resolution|timed out|exceed", re.IGNORECASE)


class QueryTooLarge(GpuroomError):
    """A smaller query may work."""


class Series(Struct):
    metric: dict[str, str]
    values: list[tuple[float, str]] = []


class _Matrix(Struct):
    result: list[Series] | None = None


class _Body(Struct):
    status: str
    data: Raw = Raw(b"null")
    error: str = ""
    warnings: list[str] | None = None


class PrometheusApi:
    def __init__(self, endpoint: Endpoint, sleep: Callable[[float], None] = time.sleep) -> None:
        self.url, self.warnings = endpoint.url, list[str]()
        self._endpoint, self._sleep, self._has_answered = endpoint, sleep, False

    def label_values(self, label: str, selector: str, start: float, end: float) -> list[str]:
        """It reads only the index, so a value can be from up to one block before `start` or after `end`."""
        return self._call(f"label/{label}/values", list[str], {"match[]": selector, "start": start, "end": end}) or []

    def query_range(self, query: str, start: int, end: int, step_s: int) -> list[Series]:
        matrix = self._call("query_range", _Matrix, {"query": query, "start": start, "end": end, "step": step_s})
        return (matrix and matrix.result) or []

    def _call(self, route: str, kind: type[T], query: dict[str, Any]) -> T | None:
        answer = self._get(route, query)
        if answer.status in (401, 403):
            raise GpuroomError(
                f"Prometheus at {self.url} refuses the request (HTTP {answer.status}). "
                "Set GPUROOM_PROMETHEUS_TOKEN, or GPUROOM_PROMETHEUS_USER and GPUROOM_PROMETHEUS_PASSWORD."
            )
        try:
            body = msgspec.json.decode(answer.body, type=_Body)
            data: T | None = msgspec.json.decode(body.data, type=kind | None)
        except (msgspec.DecodeError, UnicodeError):
            raise self._not_prometheus(answer) from None
        if body.status != "success":
            said = f"Prometheus at {self.url} answers: {printable(body.error, 300).rstrip('.')}."
            if _TOO_MUCH.search(body.error):
                raise QueryTooLarge(said)
            raise GpuroomError(f"{said} Its log may say more.")
        self._has_answered = True
        texts = (printable(warning, 200) for warning in body.warnings or ())
        self.warnings = list(dict.fromkeys([*self.warnings, *texts]))[:_MAX_WARNINGS]
        return data

    def _get(self, route: str, query: dict[str, Any]) -> Answer:
        """Once Prometheus has answered, a short outage is waited out, so that it does not end a long analysis."""
        pauses_s = list(_RETRY_PAUSES_S if self._has_answered else ())
        while True:
            try:
                answer = self._endpoint.get(f"/api/v1/{route}", query, _TIMEOUT_S, _MAX_ANSWER_BYTES)
                is_busy = answer.status in (429, 502, 503) and not _TOO_MUCH.search(answer.body.decode("latin-1"))
                if not (is_busy and pauses_s):
                    return answer
            except (TooLarge, TooSlow) as error:
                raise QueryTooLarge(f"The answer of Prometheus at {self.url} cannot be used: {error}.") from None
            except NoAnswer as error:
                if not pauses_s:
                    fix = "Check the URL after --prometheus, and that Prometheus runs there."
                    raise GpuroomError(f"No answer from {self.url} ({error}). {fix}") from None
            self._sleep(pauses_s.pop(0))

    def _not_prometheus(self, answer: Answer) -> GpuroomError:
        if answer.status == 504:
            return QueryTooLarge(f"A proxy before {self.url} has stopped waiting for Prometheus (HTTP 504).")
        if answer.status >= 500 or answer.status == 429:
            return GpuroomError(f"Prometheus at {self.url} is not ready (HTTP {answer.status}). Try again later.")
        what = f"it redirects to {answer.redirect}" if answer.redirect else f"HTTP {answer.status}"
        return GpuroomError(
            f"What answers at {self.url}/api/v1 is no Prometheus ({what}). "
            "Give the address that comes before /api/v1, with its path prefix if it has one."
        )
