"""Tell the user's own code from libraries, and read the variables of running functions."""

from __future__ import annotations

import os
import sys

from gpuroom_probe.objects import named_items

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_FRAMEWORKS = ("torch", "jax", "jaxlib", "tensorflow", "keras", "gpuroom_probe")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_LAUNCHERS = os.path.join(sys.prefix, "bin", "")
# Installed packages, and code that a library has generated or downloaded.
_LIBRARY_MARKS = (
    "/site-packages/",
    "/dist-packages/",
    "/torchinductor_",
    "__autograph_generated",
    "/transformers_modules/",
)
_TYPED_BY_THE_USER = ("<stdin>", "<ipython-input", "<python-input")
_CO_OPTIMIZED = 1  # the flag of a function's code, as opposed to a module's or a class's


def is_user_file(path: str) -> bool:
    if path.startswith("<"):
        return path.startswith(_TYPED_BY_THE_USER)
    return not (path.startswith((_STANDARD_LIBRARY, _LAUNCHERS)) or any(mark in path for mark in _LIBRARY_MARKS))


def module_name(frame: FrameType) -> str:
    name = dict.get(frame.f_globals, "__name__")
    return name if type(name) is str else ""


def is_user_frame(frame: FrameType) -> bool:
    path, module = frame.f_code.co_filename, module_name(frame)
    if path == "<string>":  # `python -c`, unless it is the line with which multiprocessing starts a worker
        return module == "__main__" and "spawn_main" not in frame.f_code.co_names
    return is_user_file(path) and not _is_framework(frame)


def _is_framework(frame: FrameType) -> bool:
    return module_name(frame).partition(".")[0] in _FRAMEWORKS


def stack_of(frame: FrameType | None) -> list[FrameType]:
    """Outermost first."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def user_line(places: list[tuple[FrameType, int]]) -> dict[str, object] | None:
    """The innermost line of the user's code. If that code is itself installed, the innermost outside the framework."""
    own = [place for place in places if is_user_frame(place[0])]
    installed = [
        (frame, line) for frame, line in places if "-packages/" in frame.f_code.co_filename and not _is_framework(frame)
    ]
    if not own and not installed:
        return None
    frame, line = (own or installed)[-1]
    return {"file": frame.f_code.co_filename[-1000:], "line": max(0, line or 0), "function": frame.f_code.co_name[:200]}


def is_safe_to_read(stack: list[FrameType]) -> bool:
    """For a thread that is running. Before Python 3.13, the dict that `local_variables` empties is copied back into
    the variables when a tracer or a profiler returns, so the thread would lose them."""
    return sys.version_info >= (3, 13) or not any(
        frame.f_trace is not None or {"frame", "event"} <= set(frame.f_code.co_varnames[:3]) for frame in stack
    )


def local_variables(frame: FrameType) -> dict[str, Any]:
    code = frame.f_code
    if not code.co_flags & _CO_OPTIMIZED:
        return {}
    if sys.version_info >= (3, 13):
        return named_items(dict(frame.f_locals))
    # Reading `f_locals` copies the variables into a dict that the frame keeps, which would keep their tensors alive.
    # So empty that dict again. `locals()` returns the same dict, so a function that calls it is not read at all.
    if "locals" in code.co_names:
        return {}
    copied = frame.f_locals
    variables = named_items(copied)
    held_by_a_debugger = sys.getrefcount(copied) > 3  # the frame, `copied` and the argument
    if not held_by_a_debugger:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            copied.pop(name, None)
    return variables
