"""Read the table that plain `nvidia-smi` prints, run in a loop."""

import re
from collections.abc import Iterable, Iterator

from gpuroom_agent.sources.logs.forms import BANNER, TABLE, OtherForms
from gpuroom_agent.sources.logs.sample import (
    NEEDS_INTERVAL,
    LogOptions,
    ParseNotes,
    Sample,
    cannot_read,
    logged_process,
)
from gpuroom_agent.sources.logs.times import TimeReader
from gpuroom_core.tracking.events import ProcessSample
from gpuroom_core.units import MIB
from gpuroom_core.wire.report import MAX_GPUS, MAX_PROCESSES_PER_GPU

# These patterns expect a line in which each run of whitespace is a single space.
_GPU = re.compile(r"\| ([0-9]{1,4}) ([^|]{1,80}) (?:On|Off|N/A|WDDM|TCC|MCDM) ?\|", re.I)
_MEMORY = re.compile(r"\| ?([0-9]{1,7}) ?MiB / ?([0-9]{1,7}) ?MiB \|(?: ([0-9]{1,3})%)?", re.I)
_NO_MEMORY = re.compile(r"\|[^|]*\| ?([^|]{1,80}?) ?\|")
_PROCESS = re.compile(
    r"\| ([0-9]{1,4}) (?:\S+ \S+ )?([0-9]{1,9}) ([CGMO](?:\+[CGM])?) (.{1,300}) (?:([0-9]{1,7})MiB|N/A) \|", re.I
)


class _Table:
    """One output of `nvidia-smi`."""

    def __init__(self, at: float, total_bytes: int | None, notes: ParseNotes) -> None:
        self._at, self._total_bytes, self._notes = at, total_bytes, notes
        self._section = "gpus"
        self._gpu: re.Match[str] | None = None
        self._idle: set[str] = set()
        self._listed: dict[str, list[ProcessSample]] = {}
        self.samples: list[Sample] = []

    def read(self, number: int, line: str) -> None:
        if line.startswith("+") and self._section == "processes":
            # Use only a complete process list. With a cut-off list, the missing processes would seem to have ended.
            for sample in self.samples:
                sample.processes = self._listed.get(sample.gpu, [])
            self._section = "done"
        elif line.lower().startswith("| processes"):
            self._section = "processes"
        elif line.lower().startswith("| mig devices"):
            self._section = "instances"
        elif self._section == "gpus" and len(self.samples) <= MAX_GPUS:
            self._read_gpu(number, line)
        elif self._section == "processes" and (process := _PROCESS.match(line)):
            self._read_process(*process.groups())

    def _read_gpu(self, number: int, line: str) -> None:
        gpu, self._gpu = self._gpu, _GPU.match(line)
        if gpu is None:
            return
        memory = _MEMORY.search(line)
        if memory and (total_bytes := self._total_bytes or int(memory[2]) * MIB):
            self.samples.append(Sample(number, self._at, gpu[1], int(memory[1]) * MIB, total_bytes, 0, gpu[2]))
            if memory[3] == "0":
                self._idle.add(gpu[1])
        elif cell := _NO_MEMORY.match(line):
            self._notes.skip_unknown(number, cell[1])
            self.samples.append(Sample(number, self._at, gpu[1], None, 0))

    def _read_process(self, gpu: str, pid: str, kind: str, path: str, mib: str | None) -> None:
        listed = self._listed.setdefault(gpu, [])
        if len(listed) < MAX_PROCESSES_PER_GPU:
            # The table has no utilisation per process, but if the GPU is at 0%, all its processes are idle.
            busy = False if gpu in self._idle else None
            listed.append(logged_process(pid, path, kind, int(mib) * MIB if mib else None, busy))


def read_tables(lines: Iterable[tuple[int, str]], options: LogOptions, notes: ParseNotes) -> Iterator[Sample]:
    times, date_line, others = TimeReader(options.date_order), "", OtherForms(TABLE, notes)
    table: _Table | None = None
    needs_interval = False
    for number, raw_line in lines:
        line = " ".join(raw_line.split())
        if BANNER.match(line):
            yield from table.samples if table else ()
            others.back_to_own_form()
            try:
                at = 0.0 if options.interval_s else times.seconds(date_line.strip("=-# "))
                table = _Table(at, options.total_bytes, notes)
            except ValueError:
                # Ask for the flag only when there is a reading, because otherwise it would not help.
                needs_interval |= number <= 3
                table = _Table(0.0, options.total_bytes, notes) if needs_interval else None
                notes.skip(number, "a table has no date above it")
            date_line, notes.has_dates = "", times.has_dates
        elif line.startswith(("|", "+")):
            if table:
                table.read(number, line)
                if needs_interval and table.samples and table.samples[-1].used_bytes is not None:
                    raise cannot_read(NEEDS_INTERVAL)
        elif line and not others.check(number, line):
            date_line = line
    yield from table.samples if table else ()
    others.finish()
