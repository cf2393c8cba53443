"""Clean what is sent to a server: take out its command lines and source text, or make all of its text printable."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from gpuroom_core.text import printable
from gpuroom_core.wire.api import Outcome
from gpuroom_core.wire.failure import SourceLine
from gpuroom_core.wire.report import MAX_NAME_CHARS, Ending, Identity, Report
from gpuroom_core.wire.run_facts import RunFacts

S = TypeVar("S", bound=msgspec.Struct)


def without_commands(report: Report) -> Report:
    """Returns a copy, because the tracker still uses the identities in the original."""
    copy = msgspec.msgpack.decode(msgspec.msgpack.encode(report), type=Report)
    if copy.reading:
        copy.reading.hides_commands = True
    for gpu in copy.reading.gpus if copy.reading else ():
        for process in gpu.processes or ():
            _drop_command(process.identity)
        for allocation in gpu.allocations:
            allocation.job.name = None
    for record in copy.jobs:
        record.job.name = None
    for ending in copy.endings:
        drop_commands(ending)
    return copy


def drop_commands(ending: Ending) -> None:
    _drop_command(ending.process.identity)
    for neighbour in ending.recording.neighbours if ending.recording else ():
        _drop_command(neighbour.identity)


def _drop_command(identity: Identity) -> None:
    identity.command, identity.error_file, identity.notebook = None, None, None


def rewrite_job_text(facts: RunFacts, rewrite: Callable[[str], str]) -> RunFacts:
    """A copy in which all text that comes from the job has been rewritten. Whatever becomes empty is left out."""

    def rewrite_line(line: SourceLine | None) -> SourceLine | None:
        if line is None or not (file := rewrite(line.file)):
            return None
        function, text = rewrite(line.function or "")[:MAX_NAME_CHARS], rewrite(line.text or "")
        return SourceLine(file, line.line, function or None, text or None)

    copy = msgspec.msgpack.decode(msgspec.msgpack.encode(facts), type=RunFacts)
    for failure in filter(None, (copy.failure, copy.last_caught_oom)):
        failure.quote, failure.location = rewrite(failure.quote), rewrite_line(failure.location)
    for holder in copy.oom.holders if copy.oom else ():
        holder.name, holder.grows_at = rewrite(holder.name), rewrite_line(holder.grows_at)
        holder.container = holder.container and (rewrite(holder.container)[:MAX_NAME_CHARS] or "container")
    copy.probe_problems = list(filter(None, map(rewrite, copy.probe_problems)))
    copy.snapshots = list(filter(None, map(rewrite, copy.snapshots)))
    return copy


def without_job_text(facts: RunFacts) -> RunFacts:
    return rewrite_job_text(facts, lambda text: "")


def outcome_without_job_text(outcome: Outcome) -> Outcome:
    job = outcome.job and msgspec.structs.replace(outcome.job, command=None)
    return msgspec.structs.replace(outcome, facts=outcome.facts and without_job_text(outcome.facts), job=job)


def decode_printable(body: bytes, kind: type[S]) -> S:
    """Decode untrusted JSON, and escape every control character in its strings."""
    # In JSON, such a character must be an escape, DEL or non-ASCII. Most bodies have none of those.
    if body.isascii() and b"\\" not in body and b"\x7f" not in body:
        return msgspec.json.decode(body, type=kind)
    checked = msgspec.json.decode(body, type=kind)
    return msgspec.convert(_printable(msgspec.to_builtins(checked)), kind)


def _printable(value: object) -> object:
    if isinstance(value, str):
        # Escaping makes text longer, but it must stay within the length limit that it already passed.
        return value if value.isprintable() else printable(value, max(len(value), 200))
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
        return [_printable(item) for item in value]
    return value
