"""Describe an exception: its type, its message and the user's line that led to it."""

from __future__ import annotations

from gpuroom_probe.frames import user_line
from gpuroom_probe.objects import AttributeReader, builtin_attribute, class_module, class_name, is_a

_MAX_CHAINED = 8
# A message can hold the whole traceback of another process, with the error at its end.
_MESSAGE_START_CHARS, _MESSAGE_END_CHARS = 4000, 12000


def describe_chain(error: BaseException | None) -> list[dict[str, object]]:
    """The error first, then those that caused it or were being handled when it was raised."""
    chain: list[dict[str, object]] = []
    for _ in range(_MAX_CHAINED):
        if error is None:
            break
        # `sys.exit` is not an error, but a worker may call it while it handles one.
        if not is_a(error, SystemExit):
            chain.append({"type": _type_name(type(error)), "message": _message(error), "location": _location(error)})
        elif _is_success(builtin_attribute(SystemExit, "code", error)):
            break
        cause = builtin_attribute(BaseException, "__cause__", error)
        error = builtin_attribute(BaseException, "__context__", error) if cause is None else cause
    return chain


def _is_success(exit_code: object) -> bool:
    return exit_code is None or (is_a(exit_code, int) and int.__eq__(0, exit_code))


def _type_name(kind: type) -> str:
    module = class_module(kind)
    return class_name(kind) if module in ("builtins", "__main__", "") else f"{module}.{class_name(kind)}"


def _message(error: BaseException) -> str:
    """`str(error)` would run the job's code if the class is the job's. TensorFlow keeps its text in `_message`."""
    parts = builtin_attribute(BaseException, "args", error) or [AttributeReader().read(error).get("_message")]
    text = " ".join(part for part in parts if type(part) is str)
    if len(text) > _MESSAGE_START_CHARS + _MESSAGE_END_CHARS:
        text = f"{text[:_MESSAGE_START_CHARS]}\n{text[-_MESSAGE_END_CHARS:]}"
    return text


def _location(error: BaseException) -> dict[str, object] | None:
    places, entry = [], builtin_attribute(BaseException, "__traceback__", error)
    while entry is not None:
        places.append((entry.tb_frame, entry.tb_lineno))
        entry = entry.tb_next
    return user_line(places)
