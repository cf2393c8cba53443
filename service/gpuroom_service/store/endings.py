"""Ended processes with their memory recordings, and the outcomes of the runs that started them."""

import zlib
from collections.abc import Mapping, Sequence

import msgspec
import sqlalchemy as sa

from gpuroom_core.wire.api import Outcome, Run, to_datetime
from gpuroom_core.wire.report import Ending, Recording
from gpuroom_core.wire.run_facts import RunFacts
from gpuroom_service.store.database import upsert
from gpuroom_service.store.schema import endings, runs


class Ended(msgspec.Struct):
    node: str
    ending: Ending
    simulated: bool


def record_endings(connection: sa.Connection, ended: Sequence[Ended]) -> None:
    rows = []
    for entry in ended:
        ending, identity = entry.ending, entry.ending.process.identity
        rows.append(
            {
                "id": ending.process.id,
                "node": entry.node,
                "user": identity.user,
                "pid": identity.pid,
                "slurm_job": identity.slurm_job,
                "pod": identity.pod,
                "ended_at": ending.ended_at,
                "simulated": entry.simulated,
                "summary": msgspec.msgpack.encode(msgspec.structs.replace(ending, recording=None)),
                "recording": ending.recording and zlib.compress(msgspec.msgpack.encode(ending.recording), 1),
            }
        )
    if rows:
        # A process can leave a GPU and come back; its last ending is the one to keep.
        connection.execute(
            upsert(connection, endings, ("ended_at", "summary", "recording"), if_rising="ended_at"), rows
        )


def find_endings(connection: sa.Connection, wanted: Mapping[str, object], offset: int, limit: int) -> list[Ended]:
    """Newest first, without their recordings. `wanted` maps column names to values."""
    query = sa.select(endings.c.node, endings.c.summary, endings.c.simulated).filter_by(**wanted)
    rows = connection.execute(query.order_by(endings.c.ended_at.desc(), endings.c.id).offset(offset).limit(limit))
    return [Ended(row.node, msgspec.msgpack.decode(row.summary, type=Ending), row.simulated) for row in rows]


def load_ending(connection: sa.Connection, process_id: str) -> Ended | None:
    row = connection.execute(sa.select(endings).where(endings.c.id == process_id)).first()
    if row is None:
        return None
    ending = msgspec.msgpack.decode(row.summary, type=Ending)
    if row.recording:
        ending.recording = msgspec.msgpack.decode(zlib.decompress(row.recording), type=Recording)
    return Ended(row.node, ending, row.simulated)


def record_run(connection: sa.Connection, claim_id: str, user: str | None, outcome: Outcome, now: float) -> None:
    """An outcome can arrive twice, from the agent and from the user's next command. The first one is kept."""
    if connection.scalar(sa.select(runs.c.id).where(runs.c.id == claim_id)):
        return
    statement = sa.insert(runs).values(
        id=claim_id,
        user=user,
        command_key=outcome.command_key,
        exit_status=outcome.exit_status,
        duration_s=outcome.duration_seconds,
        peak_bytes=outcome.peak_bytes,
        out_of_memory=outcome.out_of_memory,
        ended_at=now - outcome.ended_seconds_ago,
        facts=outcome.facts and zlib.compress(msgspec.msgpack.encode(outcome.facts), 1),
    )
    connection.execute(statement)


def load_run_facts(connection: sa.Connection, run_id: str) -> RunFacts | None:
    packed = connection.scalar(sa.select(runs.c.facts).where(runs.c.id == run_id))
    return msgspec.msgpack.decode(zlib.decompress(packed), type=RunFacts) if packed else None


def find_runs(connection: sa.Connection, wanted: Mapping[str, object], offset: int, limit: int) -> list[Run]:
    columns = [column for column in runs.columns if column is not runs.c.facts]
    query = sa.select(*columns).filter_by(**wanted).order_by(runs.c.ended_at.desc()).offset(offset).limit(limit)
    return [
        Run(
            r.id,
            r.user,
            r.command_key,
            r.exit_status,
            r.duration_s,
            r.peak_bytes,
            r.out_of_memory,
            to_datetime(r.ended_at),
        )
        for r in connection.execute(query)
    ]
