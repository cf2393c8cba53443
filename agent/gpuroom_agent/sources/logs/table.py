"""Read the table that plain `nvidia-smi` prints, run in a loop."""

import re
from collections.abc import Iterable, Iterator

from gpuroom_agent.sources.logs.sample import NEEDS_INTERVAL, LogOptions, ParseNotes, Sample, cannot_read
from gpuroom_agent.sources.logs.times import TimeReader
from gpuroom_core.text import printable
from gpuroom_core.tracking.events import ProcessSample
from gpuroom_core.units import MIB
from gpuroom_core.wire.report import MAX_GPUS, MAX_NAME_CHARS, MAX_PROCESSES_PER_GPU, Identity

# All patterns but the first expect a line in which each run of whitespace is a single space.
BANNER = re.compile(r"\| *NVIDIA-SMI ", re.I)
_GPU = re.compile(r"\| ([0-9]{1,4}) ([^|]{1,80}) (?:On|Off|N/A|WDDM|TCC|MCDM) ?\|", re.I)
_MEMORY = re.compile(r"\| ?([0-9]{1,7}) ?MiB / ?([0-9]{1,7}) ?MiB \|(?: ([0-9]{1,3})%)?", re.I)
_PROCESS = re.compile(
    r"\| ([0-9]{1,4}) (?:\S+ \S+ )?([0-9]{1,9}) ([CGMO](?:\+[CGM])?) (.{1,300}) (?:([0-9]{1,7})MiB|N/A) \|", re.I
)


class _Table:
    """One output of `nvidia-smi`."""

    def __init__(self, at: float, total_bytes: int | None) -> None:
        self._at, self._total_bytes = at, total_bytes
        self._section = "gpus"
        self._gpu: re.Match[str] | None = None
        self._idle: set[str] = set()
        self._listed: dict[str, list[ProcessSample]] = {}
        self.samples: list[Sample] = []

    def read(self, line: str) -> None:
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
            self._read_gpu(line)
        elif self._section == "processes" and (process := _PROCESS.match(line)):
            self._read_process(*process.groups())

    def _read_gpu(self, line: str) -> None:
        if self._gpu and (memory := _MEMORY.search(line)):
            total_bytes = self._total_bytes or int(memory[2]) * MIB
            if total_bytes:
                self.samples.append(Sample(self._at, self._gpu[1], int(memory[1]) * MIB, total_bytes, 0, self._gpu[2]))
            if memory[3] == "0":
                self._idle.add(self._gpu[1])
        self._gpu = _GPU.match(line)

    def _read_process(self, gpu: str, pid: str, kind: str, path: str, mib: str | None) -> None:
        listed = self._listed.setdefault(gpu, [])
        if len(listed) < MAX_PROCESSES_PER_GPU:
            identity = Identity(int(pid), name=printable(path.rsplit("/", 1)[-1] or path, MAX_NAME_CHARS))
            # The table has no utilisation per process, but if the GPU is at 0%, all its processes are idle.
            busy = False if gpu in self._idle else None
            listed.append(ProcessSample(pid, identity, int(mib) * MIB if mib else None, busy, kind.upper() == "G"))


def read_tables(lines: Iterable[tuple[int, str]], options: LogOptions, notes: ParseNotes) -> Iterator[Sample]:
    times, date_line = TimeReader(options.date_order), ""
    table: _Table | None = None
    for number, raw_line in lines:
        line = " ".join(raw_line.split())
        if BANNER.match(line):
            yield from table.samples if table else ()
            try:
                table = _Table(
                    0.0 if options.interval_s else times.seconds(date_line.strip("=-# ")), options.total_bytes
                )
            except ValueError:
                table = None
                notes.skip(number, "a table has no date above it")
                if number <= 3:
                    raise cannot_read(NEEDS_INTERVAL) from None
            date_line = ""
        elif line.startswith(("|", "+")):
            if table:
                table.read(line)
        elif line:
            date_line = line
    yield from table.samples if table else ()
