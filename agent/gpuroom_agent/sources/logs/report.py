"""Read the report that `nvidia-smi -q` prints, run in a loop.

Many of its sections have a line "Used". Only the indentation says which one is about the whole GPU's own memory.
"""

import re
from collections.abc import Iterable, Iterator

from gpuroom_agent.sources.logs.forms import REPORT, REPORT_TITLE, OtherForms
from gpuroom_agent.sources.logs.sample import (
    NEEDS_INTERVAL,
    NEEDS_TOTAL,
    LogOptions,
    ParseNotes,
    Sample,
    cannot_read,
    logged_process,
)
from gpuroom_agent.sources.logs.sizes import SizeColumn
from gpuroom_agent.sources.logs.times import TimeReader
from gpuroom_core.tracking.events import ProcessSample
from gpuroom_core.wire.report import MAX_PROCESSES_PER_GPU

GPU_HEADING = re.compile(r"GPU ((?:[0-9a-f]{1,8}:){1,2}[0-9a-f]{1,2}[.:][0-9a-f])\s*$", re.I)
RECORD_REPORTS = "Record with `nvidia-smi -q -d MEMORY -l 1`, and keep all of its lines."
# Drivers from before 2014 leave out the "FB".
_MEMORY_SECTIONS = ("fb memory usage", "memory usage")


class _GpuReport:
    """The lines under one GPU's heading."""

    def __init__(self, bus_id: str) -> None:
        self.bus_id = bus_id
        self.facts: dict[str, str] = {}
        self.memory: dict[str, tuple[int, str]] = {}  # each field's line and value
        self.is_idle = False
        self.processes: list[dict[str, str]] | None = None
        self.section = ""
        self._section_indent: int | None = None

    def read(self, number: int, indent: int, key: str, value: str) -> None:
        if self._section_indent is None or indent <= self._section_indent:
            self._section_indent, self.section = indent, key
            if key in ("product name", "gpu uuid"):
                self.facts[key] = value
            elif key == "processes" and value.lower() in ("", "none"):
                self.processes = []
            elif key in _MEMORY_SECTIONS and (value or self.memory):
                if self.memory:
                    raise cannot_read(f"Line {number} begins a second memory section for one GPU.", RECORD_REPORTS)
                self.memory["used"] = (number, value)
        elif self.section in _MEMORY_SECTIONS and key in ("total", "reserved", "used", "free"):
            if key in self.memory:
                raise cannot_read(f"Line {number} gives a second '{key}' figure for one GPU.", RECORD_REPORTS)
            self.memory[key] = (number, value)
        elif self.section == "utilization" and key == "gpu":
            self.is_idle = value == "0 %"
        elif self.section == "processes" and self.processes is not None:
            if key == "process id" and len(self.processes) <= MAX_PROCESSES_PER_GPU:
                self.processes.append({})
            if self.processes and key in ("process id", "type", "name", "used gpu memory"):
                self.processes[-1].setdefault(key, value)


class _Reports:
    def __init__(self, options: LogOptions, notes: ParseNotes) -> None:
        self._options, self._notes, self._sizes = options, notes, SizeColumn()
        self._times, self._others = TimeReader(options.date_order), OtherForms(REPORT, notes)
        self._at: float | None = None
        self._has_had_time = self._has_had_memory = False

    def read(self, lines: Iterable[tuple[int, str]]) -> Iterator[Sample]:
        gpu: _GpuReport | None = None
        is_list_whole = False
        for number, line in lines:
            text = line.strip()
            if not text:
                is_list_whole = True
            elif line[0].isspace():
                if gpu:
                    key, _, value = text.partition(" :")
                    gpu.read(number, len(line) - len(line.lstrip()), key.rstrip().lower(), value.strip())
                    is_list_whole = gpu.section != "processes"
                elif text.startswith("#"):
                    self._others.check(number, text)
            elif (heading := GPU_HEADING.match(text)) or REPORT_TITLE.match(text) or text.lower()[:9] == "timestamp":
                if self._others.check(number, text):
                    continue
                yield from self._samples(gpu, is_list_whole=True)
                gpu = _GpuReport(heading[1].upper()) if heading else None
                self._others.back_to_own_form()
                if not heading:
                    self._read_time(text.partition(":")[2])
            elif self._others.check(number, text):
                yield from self._samples(gpu, is_list_whole=is_list_whole)
                gpu = None
        yield from self._samples(gpu, is_list_whole=is_list_whole)
        self._others.finish()
        if not self._has_had_memory:
            raise cannot_read("It is the report of `nvidia-smi -q`, but no GPU has 'FB Memory Usage'.", RECORD_REPORTS)

    def _read_time(self, text: str) -> None:
        try:
            self._at, self._has_had_time = self._times.seconds(text), True
        except ValueError:
            self._at = None

    def _samples(self, gpu: _GpuReport | None, *, is_list_whole: bool) -> Iterator[Sample]:
        if gpu is None or "used" not in gpu.memory:
            return
        self._has_had_memory = True
        number, used_text = gpu.memory["used"]
        try:
            used_bytes, total_bytes, reserved_bytes = (
                self._size_bytes(gpu.memory[key][1]) if key in gpu.memory else None
                for key in ("used", "total", "reserved")
            )
        except ValueError as error:
            self._notes.skip(number, str(error))
            return
        total_bytes = self._options.total_bytes or total_bytes
        if used_bytes is None:
            self._notes.skip_unknown(number, used_text)
        elif not total_bytes:
            raise cannot_read(NEEDS_TOTAL)
        elif self._at is None and not self._options.interval_s:
            if not self._has_had_time:
                raise cannot_read(NEEDS_INTERVAL)
            self._notes.skip(number, "its report has no time")
            return
        name, uuid = gpu.facts.get("product name"), gpu.facts.get("gpu uuid")
        sample = Sample(
            number, self._at or 0.0, gpu.bus_id, used_bytes, total_bytes or 0, reserved_bytes or 0, name, uuid
        )
        # Use only a complete process list. With a cut-off list, the missing processes would seem to have ended.
        if gpu.processes is not None and is_list_whole:
            sample.processes = [
                self._process(fields, is_idle=gpu.is_idle)
                for fields in gpu.processes
                if re.fullmatch("[0-9]{1,9}", fields["process id"])
            ]
        yield sample

    def _process(self, fields: dict[str, str], *, is_idle: bool) -> ProcessSample:
        try:
            used_bytes = self._size_bytes(fields.get("used gpu memory", ""))
        except ValueError:
            used_bytes = None
        path = fields.get("name", "").partition(" -")[0]  # The name may be a whole command line.
        return logged_process(
            fields["process id"], path, fields.get("type", ""), used_bytes, False if is_idle else None
        )

    def _size_bytes(self, text: str) -> int | None:
        # The report always gives a unit, so a bare number is the start of a longer one.
        if text[-1:].isdecimal():
            raise ValueError("it is cut off")
        return self._sizes[text]


def read_reports(lines: Iterable[tuple[int, str]], options: LogOptions, notes: ParseNotes) -> Iterator[Sample]:
    """A GPU is named by its bus id, because the report does not give its index."""
    return _Reports(options, notes).read(lines)
