"""Clean a report: take its command lines out, or make all of its text printable."""

from typing import TypeVar

import msgspec

from gpuroom_core.text import printable
from gpuroom_core.wire.report import Ending, Report

S = TypeVar("S", bound=msgspec.Struct)


def without_commands(report: Report) -> Report:
    """Returns a copy, because the tracker still uses the identities in the original."""
    copy = msgspec.msgpack.decode(msgspec.msgpack.encode(report), type=Report)
    for gpu in copy.reading.gpus if copy.reading else ():
        for process in gpu.processes or ():
            process.identity.command = None
    for ending in copy.endings:
        drop_commands(ending)
    return copy


def drop_commands(ending: Ending) -> None:
    ending.process.identity.command = None
    for neighbour in ending.recording.neighbours if ending.recording else ():
        neighbour.identity.command = None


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
