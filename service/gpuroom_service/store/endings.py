"""Ended processes with their memory recordings, and the outcomes of the runs that started them."""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

import msgspec
import sqlalchemy as sa

from gpuroom_core.jobs import is_slurm_job
from gpuroom_core.wire.api import JobLabel, Outcome, Run, to_datetime
from gpuroom_core.wire.report import Ending, Recording, ScheduledJob
from gpuroom_core.wire.run_facts import RunFacts
from gpuroom_service.store.blocks import compress
from gpuroom_service.store.database import contains_bytes, is_one_of, upsert, write_rows
from gpuroom_service.store.schema import endings, ooms, runs

# A script may run several programs under one claim. Its exit status applies only to those that end this close to it.
WITH_RUN_S = 60
_MAY_BE_FULL_RATIO = 0.8


class Ended(msgspec.Struct):
    node: str
    ending: Ending
    simulated: bool


class StoredRun(msgspec.Struct):
    run: Run
    node: str | None
    label: JobLabel | None  # The first release sends none.
    facts: RunFacts | None


def record_endings(connection: sa.Connection, ended: Sequence[Ended], now: float) -> None:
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
                "claim_id": identity.claim_id,
                "ended_at": ending.ended_at,
                "simulated": entry.simulated,
                "summary": msgspec.msgpack.encode(msgspec.structs.replace(ending, recording=None)),
                "recording": ending.recording and compress(msgspec.msgpack.encode(ending.recording)),
            }
        )
    # A process can leave a GPU and come back; its last ending is the one to keep.
    changing = ("ended_at", "summary", "recording", "claim_id")
    write_rows(connection, upsert(connection, endings, changing, if_rising="ended_at"), rows)
    for ending in (entry.ending for entry in ended if may_be_oom(entry.ending)):
        _note_possible_oom(connection, ending.process.id, ending.ended_at, now, is_run=False)


def may_be_oom(ending: Ending) -> bool:
    """This is much cheaper than a diagnosis, and rules out nearly all endings."""
    curve = ending.recording.gpu_last_minute if ending.recording else ()
    peak_bytes = max(ending.process.peak_bytes or 0, max(map(itemgetter(2), curve), default=0))
    return ending.logged_oom or peak_bytes >= _MAY_BE_FULL_RATIO * (ending.device.usable_bytes or math.inf)


def _note_possible_oom(connection: sa.Connection, id: str, ended_at: float, now: float, *, is_run: bool) -> None:
    row = {"id": id, "is_run": is_run, "ended_at": ended_at, "judge_at": now + 2 * WITH_RUN_S}
    connection.execute(upsert(connection, ooms, ("ended_at", "judge_at")), row)


def find_endings(connection: sa.Connection, wanted: Mapping[str, object], offset: int, limit: int) -> list[Ended]:
    """Newest first, without their recordings. `wanted` maps column names, or `uuid`, to a value or a set of values."""
    columns = {name: value for name, value in wanted.items() if name not in ("slurm_job", "uuid")}
    query = sa.select(endings.c.node, endings.c.summary, endings.c.simulated).where(*_conditions(endings, columns))
    query = query.order_by(endings.c.ended_at.desc(), endings.c.id)
    if len(columns) == len(wanted):
        return [_as_ended(row) for row in connection.execute(query.offset(offset).limit(limit))]
    # These two are searched as text in the summaries, so each row that is found must be checked.
    job, uuid = (str(wanted.get(name, "")) for name in ("slurm_job", "uuid"))
    if job:
        query = query.where(_may_be_slurm_job(connection, job))
    if uuid:
        query = query.where(contains_bytes(connection, endings.c.summary, uuid.encode()))

    def is_wanted(ended: Ended) -> bool:
        identity = ended.ending.process.identity
        is_of_job = not job or is_slurm_job(identity.slurm_job, identity.slurm_alias, job)
        return is_of_job and uuid in ("", ended.ending.device.uuid)

    with connection.execute(query) as rows:
        return list(islice(filter(is_wanted, map(_as_ended, rows)), offset, offset + limit))


def _conditions(table: sa.Table, wanted: Mapping[str, object]) -> list[sa.ColumnElement[bool]]:
    return [
        is_one_of(table.c[name], value) if isinstance(value, frozenset) else table.c[name] == value
        for name, value in wanted.items()
    ]


def users_with_endings(connection: sa.Connection) -> set[str]:
    found = (connection.scalars(sa.select(table.c.user).distinct()) for table in (endings, runs))
    return {user for users in found for user in users if user}


def nodes_with_endings(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(endings.c.node).distinct()))


def endings_of_job(connection: sa.Connection, job: ScheduledJob, limit: int) -> list[Ended]:
    """Newest first, without their recordings."""
    is_own = endings.c.slurm_job == job.slurm_job if job.slurm_job else endings.c.pod == job.pod
    query = sa.select(endings.c.node, endings.c.summary, endings.c.simulated).where(is_own)
    found = map(_as_ended, connection.execute(query.order_by(endings.c.ended_at.desc()).limit(limit)))
    return [each for each in found if job.namespace in (None, each.ending.process.identity.namespace)]


def _may_be_slurm_job(connection: sa.Connection, job: str) -> sa.ColumnElement[bool]:
    """An alias such as `36_2` has no column. It is searched as text in the summaries, which can give false matches."""
    if not re.fullmatch("[0-9]+(?:[_+][0-9]+)?", job):
        return endings.c.slurm_job == job
    texts = [f"{job}_", f"{job}+"] if job.isdecimal() else [job]
    has_text = sa.or_(*(contains_bytes(connection, endings.c.summary, text.encode()) for text in texts))
    # Every id is greater than "". This lets the index skip the processes that Slurm did not start.
    return (endings.c.slurm_job > "") & ((endings.c.slurm_job == job) | has_text)


def _as_ended(row: "sa.Row[Any, Any, Any]") -> Ended:
    return Ended(row.node, msgspec.msgpack.decode(row.summary, type=Ending), row.simulated)


def load_ending(connection: sa.Connection, process_id: str) -> Ended | None:
    row = connection.execute(sa.select(endings).where(endings.c.id == process_id)).first()
    if row is None:
        return None
    ending = msgspec.msgpack.decode(row.summary, type=Ending)
    if row.recording:
        ending.recording = msgspec.msgpack.decode(zlib.decompress(row.recording), type=Recording)
    return Ended(row.node, ending, row.simulated)


def has_run(connection: sa.Connection, claim_id: str) -> bool:
    return connection.scalar(sa.select(runs.c.id).where(runs.c.id == claim_id)) is not None


def record_run(
    connection: sa.Connection, claim_id: str, user: str | None, node: str | None, outcome: Outcome, now: float
) -> None:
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
        node=node,
        job=outcome.job and msgspec.msgpack.encode(outcome.job),
    )
    connection.execute(statement)
    if outcome.exit_status or outcome.out_of_memory:
        _note_possible_oom(connection, claim_id, now - outcome.ended_seconds_ago, now, is_run=True)


def load_run(connection: sa.Connection, run_id: str) -> StoredRun | None:
    if (row := connection.execute(sa.select(runs).where(runs.c.id == run_id)).first()) is None:
        return None
    facts = msgspec.msgpack.decode(zlib.decompress(row.facts), type=RunFacts) if row.facts else None
    return StoredRun(_as_run(row), row.node, msgspec.msgpack.decode(row.job, type=JobLabel) if row.job else None, facts)


def find_runs(connection: sa.Connection, wanted: Mapping[str, object], offset: int, limit: int) -> list[Run]:
    columns = [column for column in runs.columns if column is not runs.c.facts]
    query = sa.select(*columns).filter_by(**wanted).order_by(runs.c.ended_at.desc()).offset(offset).limit(limit)
    return [_as_run(row) for row in connection.execute(query)]


def find_ended_jobs(
    connection: sa.Connection, wanted: Mapping[str, object], offset: int, limit: int
) -> list[tuple[bool, str]]:
    """Newest first, the id of each run (True) and of each process that did not end with a run (False)."""
    with_run = sa.exists().where(
        runs.c.id == endings.c.claim_id, sa.func.abs(runs.c.ended_at - endings.c.ended_at) < WITH_RUN_S
    )
    found: list[tuple[float, str, bool]] = []
    for table, condition in ((runs, sa.true()), (endings, ~with_run)):
        query = sa.select(table.c.ended_at, table.c.id).where(condition, *_conditions(table, wanted))
        rows = connection.execute(query.order_by(table.c.ended_at.desc(), table.c.id).limit(offset + limit))
        found += [(-row.ended_at, row.id, table is runs) for row in rows]
    return [(is_run, id) for _, id, is_run in sorted(found)[offset : offset + limit]]


def _as_run(row: sa.Row[Any]) -> Run:
    figures = row.exit_status, row.duration_s, row.peak_bytes, row.out_of_memory
    return Run(row.id, row.user, row.command_key, *figures, to_datetime(row.ended_at))
