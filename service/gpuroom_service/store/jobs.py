"""Slurm jobs and pods: one row for each job and node, which the job's latest record replaces."""

from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from gpuroom_core.job_report.scheduled import JobPart
from gpuroom_core.wire.report import JobExit, JobOnNode, Report
from gpuroom_service.store.database import upsert, write_rows
from gpuroom_service.store.schema import jobs

MAX_RECORDS = 5000
_decode_record = msgspec.msgpack.Decoder(JobOnNode).decode


def version_of(record: JobOnNode) -> float:
    """It rises with each record of a job. The last record can have the same time as the one before it."""
    return record.seen_at + 1e10 * record.ended


def record_jobs(connection: sa.Connection, reports: Sequence[Report]) -> None:
    rows = [
        {
            "node": report.node,
            "id": record.id,
            "name": record.job.slurm_job or record.job.pod or "",
            "alias": record.job.slurm_alias,
            "started_at": record.started_at,
            "seen_at": record.seen_at,
            "version": version_of(record),
            "simulated": report.simulated,
            "record": msgspec.msgpack.encode(msgspec.structs.replace(record, hours=[])),
        }
        for report in reports
        for record in report.jobs
    ]
    changing = ("alias", "seen_at", "version", "record")
    write_rows(connection, upsert(connection, jobs, changing, if_rising="version"), rows)


def find_jobs(connection: sa.Connection, name: str) -> list[JobPart]:
    """The records of a Slurm job, of all tasks of an array, or of the pods of this name. The newest is first."""
    named = jobs.alias("named")
    # `like` would not use the index. These bounds hold in every collation, but other aliases can lie between them too.
    is_task = sa.or_(*(named.c.alias.between(f"{name}{sign}0", f"{name}{sign}{'9' * 20}") for sign in "_+"))
    with_alias = sa.select(named.c.name).where((named.c.alias == name) | (is_task if name.isdecimal() else False))
    found = sa.select(jobs).where(jobs.c.name.in_(sa.union(sa.select(sa.literal(name)), with_alias)))
    rows = connection.execute(found.order_by(jobs.c.started_at.desc()).limit(MAX_RECORDS))
    return [JobPart(row.node, _decode_record(row.record), row.simulated) for row in rows]


def find_exit(connection: sa.Connection, slurm_job: str, span: tuple[float, float]) -> JobExit | None:
    """How the job has ended, if that was within the span."""
    found = sa.select(jobs.c.record).where(jobs.c.name == slurm_job, jobs.c.seen_at.between(*span))
    return next(filter(None, (_decode_record(each).exit for each in connection.scalars(found).all())), None)
