"""The options and the results that all log readers share."""

from typing import Literal

from msgspec import Struct

from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import counted, printable
from gpuroom_core.tracking.events import ProcessSample
from gpuroom_core.wire.report import MAX_GPUS, MAX_NAME_CHARS, Identity

MAX_LINE_CHARS = 16_384
NEEDS_TOTAL = "It does not say how much memory the GPU has: pass --total, such as --total 24G."
NEEDS_INTERVAL = "It has no times: pass the time between samples, such as --interval 1s."
TOO_MANY_GPUS = f"It names more than {MAX_GPUS} GPUs, the limit. Split it, or check --columns."
NO_READING = "it has no memory reading"
RECORD_GPUS = "`nvidia-smi --query-gpu=timestamp,index,memory.used,memory.total --format=csv -l 1`"
RECORD_PROCESSES = "`nvidia-smi --query-compute-apps=timestamp,gpu_uuid,pid,name,used_memory --format=csv -l 1`"

DateOrder = Literal["dmy", "mdy"]


class LogOptions(Struct, frozen=True):
    """Facts from the user that the log may lack. Each one overrides the log."""

    columns: tuple[str, ...] | None = None
    interval_s: float | None = None
    total_bytes: int | None = None
    gpu_count: int | None = None
    date_order: DateOrder | None = None


class Sample(Struct, array_like=True, gc=False):
    """One GPU at one moment. A sample with no reading still counts, because it takes its turn among GPUs and times."""

    line: int
    at: float
    gpu: str
    used_bytes: int | None
    total_bytes: int  # 0 only if there is no reading
    reserved_bytes: int = 0
    name: str | None = None
    device_id: str | None = None  # a UUID or a host, which must stay the same for this `gpu`
    processes: list[ProcessSample] | None = None
    after_hole: bool = False


class ParseNotes(Struct):
    """What a reader left out or had to assume, to be shown beside the result."""

    skipped_lines: int = 0
    first_skipped: tuple[int, str] | None = None  # the line's number, and the cause
    texts: list[str] = []
    unknown_reading: str | None = None  # what a table or a report first had in place of a size
    has_dates: bool = True

    def skip(self, number: int, cause: str) -> None:
        if self.first_skipped is None or number < self.first_skipped[0]:
            self.first_skipped = (number, cause)
        self.skipped_lines += 1

    def skip_unknown(self, number: int, cell: str) -> None:
        self.unknown_reading = self.unknown_reading or cell
        self.skip(number, NO_READING)

    def skipped_texts(self) -> list[str]:
        if self.first_skipped is None:
            return []
        number, cause = self.first_skipped
        return [f"Skipped {counted(self.skipped_lines, 'line')}, first line {number}: {cause}."]

    def note(self, text: str) -> None:
        if text not in self.texts:
            self.texts.append(text)


def logged_process(pid: str, path: str, kind: str, used_bytes: int | None, busy: bool | None = None) -> ProcessSample:
    """`kind` is the driver's C for compute, G for graphics, or both."""
    name = printable(path.rsplit("/", 1)[-1] or path, MAX_NAME_CHARS)
    return ProcessSample(pid, Identity(int(pid), name=name or None), used_bytes, busy, kind.upper() == "G")


def cannot_read(*causes: str) -> GpuroomError:
    return GpuroomError(" ".join(["This log cannot be analysed as it is.", *causes]))


def all_unknown(cell: str, *, of_processes: bool = False) -> GpuroomError:
    shown = quoted(cell) if cell.strip() else "empty"
    cause = "no process ran or the driver gave no sizes" if of_processes else "the driver gave none"
    fact = f"It holds no memory readings: every one is {shown}, so {cause}. No flag can change that."
    if of_processes:
        return cannot_read(fact, f"Record the whole GPU instead, with {RECORD_GPUS}.")
    return cannot_read(
        fact,
        "This happens if the GPU has failed, is divided by MIG, or shares the host's RAM.",
        f"The driver may still know the memory of each process: try {RECORD_PROCESSES}.",
    )


def quoted(text: str) -> str:
    return f"'{printable(text.strip(), 120)}'"
