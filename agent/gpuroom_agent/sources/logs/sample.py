"""The options and the results that all log readers share."""

from typing import Literal

from msgspec import Struct

from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.tracking.events import ProcessSample

MAX_LINE_CHARS = 16_384
NEEDS_TOTAL = "It does not say how much memory the GPU has: pass --total, such as --total 24G."
NEEDS_INTERVAL = "It has no times: pass the time between samples, such as --interval 1s."

DateOrder = Literal["dmy", "mdy"]


class LogOptions(Struct, frozen=True):
    """Facts from the user that the log may lack. Each one overrides the log."""

    columns: tuple[str, ...] | None = None
    interval_s: float | None = None
    total_bytes: int | None = None
    gpu_count: int | None = None
    date_order: DateOrder | None = None


class Sample(Struct, array_like=True, gc=False):
    at: float
    gpu: str
    used_bytes: int
    total_bytes: int
    reserved_bytes: int = 0
    name: str | None = None
    processes: list[ProcessSample] | None = None


class ParseNotes(Struct):
    """What a reader left out or had to assume, to be shown beside the result."""

    skipped_lines: int = 0
    first_skipped: str = ""
    texts: list[str] = []

    def skip(self, number: int, cause: str, count: int = 1) -> None:
        self.first_skipped = self.first_skipped or f"line {number}: {cause}"
        self.skipped_lines += count

    def note(self, text: str) -> None:
        if text not in self.texts:
            self.texts.append(text)


def cannot_read(*causes: str) -> GpuroomError:
    return GpuroomError(" ".join(["This log cannot be analysed as it is.", *causes]))


def quoted(text: str) -> str:
    return f"'{printable(text.strip(), 120)}'"
