"""One line of a report of `doctor`."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from gpuroom_core.units import MIB

Result = Literal["ok", "note", "skip", "FAIL"]


class Check(NamedTuple):
    result: Result
    subject: str
    text: str


def ok_if(passed: bool, otherwise: Result = "FAIL") -> Result:
    return "ok" if passed else otherwise


def mib(size_bytes: float | None) -> str:
    return "unknown" if size_bytes is None else f"{size_bytes / MIB:,.0f} MiB"


def seconds(duration_s: float) -> str:
    return f"{duration_s:.1f} s" if duration_s >= 1 else f"{duration_s * 1000:.{2 if duration_s < 0.01 else 0}f} ms"


def gpu_list(labels: Iterable[object]) -> str:
    return "GPU " + ", ".join(map(str, labels))
