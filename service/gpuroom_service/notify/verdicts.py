"""Find out whether an alert has ended in a crash. That is done late, because the two reports of an end come apart."""

from collections.abc import Callable

import sqlalchemy as sa
from msgspec import structs

from gpuroom_core.postmortem.outcome import is_gpu_oom
from gpuroom_core.process_names import name_process
from gpuroom_core.text import printable
from gpuroom_core.wire import api
from gpuroom_service.cluster.job_ends import JobEnd, end_of_process, end_of_run
from gpuroom_service.notify.address_book import AddressBook
from gpuroom_service.notify.death_batches import queue_death
from gpuroom_service.store.alert_history import (
    AlertRecord,
    Crash,
    delete_record,
    records_to_judge,
    save_records,
)
from gpuroom_service.store.endings import find_endings
from gpuroom_service.store.outbox import lock_outbox
from gpuroom_service.store.writer import Writer

_MAX_CANDIDATES = 16
# A post-mortem takes milliseconds, and claims must not wait long for the writer.
_RECORDS_PER_COMMIT = 8
_MAX_COMMITS = 64
# A job that has ended longer than this before the fault was last found has nothing to do with the alert's end.
_BEFORE_THE_END_S = 15.0


class Verdicts:
    def __init__(
        self, writer: Writer, address_book: AddressBook, clock: Callable[[], float], *, hide_commands: bool
    ) -> None:
        self._writer, self._address_book, self._clock, self._hide_commands = writer, address_book, clock, hide_commands

    def judge_due(self) -> None:
        with self._writer.database.read() as connection:
            is_due = bool(records_to_judge(connection, self._clock(), 1))
        for _ in range(_MAX_COMMITS if is_due else 0):
            if not self._writer.commit(self._judge_some):
                break

    def _judge_some(self, connection: sa.Connection) -> bool:
        """Returns whether more may be due."""
        lock_outbox(connection)
        now = self._clock()
        records = records_to_judge(connection, now, _RECORDS_PER_COMMIT)
        for record in records:
            record.judge_at = None
            _add_verdict(record, self._candidates(connection, record))
            if record.is_death and not record.crash:
                delete_record(connection, record.id)
                continue
            if record.is_death:
                queue_death(connection, self._address_book, record, now)
            save_records(connection, [record])
        return len(records) == _RECORDS_PER_COMMIT

    def _candidates(self, connection: sa.Connection, record: AlertRecord) -> list[JobEnd]:
        finding, hide = record.alert.finding, self._hide_commands
        ids = [finding.process_id] if finding.process_id else []
        if finding.kind == "near_oom":  # It names the largest process, but any job on a full GPU can be the one to die.
            endings = (each.ending for each in find_endings(connection, {"node": record.node}, 0, _MAX_CANDIDATES))
            since = max(record.alert.started_at - 2, record.alert.last_found_at - _BEFORE_THE_END_S)
            ids += [each.process.id for each in endings if each.device.uuid == finding.uuid and each.ended_at >= since]
        ends = [end_of_process(connection, id, hide_commands=hide) for id in dict.fromkeys(ids)]
        if record.is_death and not ids:
            ends = [end_of_run(connection, id, hide_commands=hide) for id in finding.claimed_bytes]
        return list(filter(None, ends))


def _add_verdict(record: AlertRecord, candidates: list[JobEnd]) -> None:
    for end in candidates:
        job = end.view()
        is_own = not record.is_death and job.process is not None and job.process.id == record.alert.finding.process_id
        if job.state in ("cancelled", "finished") or (record.is_death and job.state == "retried"):
            continue
        if is_gpu_oom(job.cause) or (is_own and job.state == "failed"):
            _add_crash(record, end, job)
            return
        record.may_have_crashed |= is_own and job.cause == "full_but_level"


def _add_crash(record: AlertRecord, end: JobEnd, job: api.EndedJob) -> None:
    postmortem = end.postmortem()
    name = name_process(end.ending.process.identity) if end.ending else f"A job of {job.user or 'an unknown user'}"
    name = f"Job {job.id} of {job.user}" if job.id and job.user else name
    place = f"{job.node or record.node}{f' GPU {labels}' if (labels := ','.join(job.gpu_labels)) else ''}"
    what = "ended on a full GPU" if job.state is None else "died" if record.is_death else "crashed"
    sentences = [
        f"{name} {what}, on {place}. Verdict: {postmortem.verdict} ({postmortem.confidence} confidence).",
        printable(postmortem.summary, 450),
        "`--retry` starts it again." if job.state == "retried" else "",
        f"Command: {printable(job.command, 120)}" if job.command else "",
    ]
    action = printable(next(iter(postmortem.suggestions), "`gpuroom why` has the evidence."), 250)
    record.crash = Crash(postmortem.verdict, " ".join(filter(None, sentences)), action)
    record.simulated |= job.simulated
    if record.is_death and (process := job.process):
        where = {"uuid": process.uuid, "gpu": process.gpu, "gpu_label": process.gpu_label}
        record.alert.finding = structs.replace(record.alert.finding, pid=process.pid, process_id=process.id, **where)
