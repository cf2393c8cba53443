"""Silences: alerts that match one still fire and are listed, but are not sent."""

from collections.abc import Iterable

import sqlalchemy as sa
from msgspec import structs

from gpuroom_core.errors import RequestError
from gpuroom_core.wire.alert_api import Silence
from gpuroom_core.wire.api import to_datetime
from gpuroom_service.store.database import in_chunks
from gpuroom_service.store.outbox import recheck_silenced
from gpuroom_service.store.schema import silences

MAX_SILENCES = 1000
MAX_SNOOZES_OF_A_USER = 100


def add_silence(connection: sa.Connection, silence: Silence, now: float) -> Silence:
    """Snoozes have their own limit, so that users cannot use up the silences of the admins."""
    is_snooze = silences.c.snoozed_severity.is_not(None)
    if silence.snoozed_severity:
        remove_snooze(connection, silence.alert_id or "", silence.user or "", now)
    counted = is_snooze & (silences.c.user == silence.user) if silence.snoozed_severity else ~is_snooze
    limit, noun = (
        (MAX_SNOOZES_OF_A_USER, "snoozes of yours") if silence.snoozed_severity else (MAX_SILENCES, "silences")
    )
    if (connection.scalar(sa.select(sa.func.count()).where(counted, silences.c.expires_at > now)) or 0) >= limit:
        raise RequestError(429, f"There are {limit} {noun} already, which is the limit. Remove some first.")
    connection.execute(sa.insert(silences), structs.asdict(silence) | {"expires_at": silence.expires_at.timestamp()})
    return silence


def remove_silence(connection: sa.Connection, silence_id: str, now: float) -> None:
    if not connection.execute(sa.delete(silences).where(silences.c.id == silence_id)).rowcount:
        raise RequestError(404, "No silence has this id. `gpuroom silence list` shows them.")
    recheck_silenced(connection, now)


def remove_silences_of(connection: sa.Connection, alert_ids: Iterable[str]) -> None:
    """For alerts that have ended. Such a silence can match nothing any more."""
    for some in in_chunks(alert_ids):
        connection.execute(sa.delete(silences).where(silences.c.alert_id.in_(some)))


def remove_snooze(connection: sa.Connection, alert_id: str, user: str, now: float) -> bool:
    own = (silences.c.alert_id == alert_id, silences.c.user == user, silences.c.snoozed_severity.is_not(None))
    if was_there := bool(connection.execute(sa.delete(silences).where(*own)).rowcount):
        recheck_silenced(connection, now)
    return was_there


def active_silences(connection: sa.Connection, now: float) -> list[Silence]:
    query = sa.select(silences).where(silences.c.expires_at > now).order_by(silences.c.expires_at)
    rows = connection.execute(query)
    return [structs.replace(Silence(**row._asdict()), expires_at=to_datetime(row.expires_at)) for row in rows]
