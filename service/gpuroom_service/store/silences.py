"""Silences: alerts that match one still fire and are listed, but are not sent."""

import secrets
from collections.abc import Iterable
from fnmatch import fnmatchcase

import sqlalchemy as sa

from gpuroom_core.errors import RequestError
from gpuroom_core.units import parse_duration_s
from gpuroom_core.wire.alert_api import AlertView, Silence, SilenceRequest
from gpuroom_core.wire.api import to_datetime
from gpuroom_service.store.schema import silences

MAX_SILENCES = 1000


def add_silence(connection: sa.Connection, request: SilenceRequest, author: str, now: float) -> Silence:
    if len(active_silences(connection, now)) >= MAX_SILENCES:
        raise RequestError(429, f"There are {MAX_SILENCES} silences already, which is the limit. Remove some first.")
    expires_at = now + parse_duration_s(request.duration)
    fields = (secrets.token_hex(4), request.kind, request.node, request.gpu, request.user, request.comment, author)
    connection.execute(sa.insert(silences).values((*fields, expires_at)))
    return Silence(*fields, to_datetime(expires_at))


def remove_silence(connection: sa.Connection, silence_id: str) -> None:
    if not connection.execute(sa.delete(silences).where(silences.c.id == silence_id)).rowcount:
        raise RequestError(404, "No silence has this id. `gpuroom silence list` shows them.")


def active_silences(connection: sa.Connection, now: float) -> list[Silence]:
    query = sa.select(silences).where(silences.c.expires_at > now).order_by(silences.c.expires_at)
    return [
        Silence(row.id, row.kind, row.node, row.gpu, row.user, row.comment, row.created_by, to_datetime(row.expires_at))
        for row in connection.execute(query)
    ]


def is_silenced(alert: AlertView, active: Iterable[Silence]) -> bool:
    return any(
        silence.kind in (None, alert.kind)
        and silence.gpu in (None, alert.gpu)
        and _matches(alert.node, silence.node)
        and _matches(alert.user, silence.user)
        for silence in active
    )


def _matches(name: str | None, pattern: str | None) -> bool:
    return pattern is None or (name is not None and (name == pattern or fnmatchcase(name, pattern)))
