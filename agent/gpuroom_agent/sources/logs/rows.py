"""Read logs with one row for each GPU and moment: `nvidia-smi --query-gpu … --format=csv` and `nvidia-smi dmon`."""

import re
from collections.abc import Iterable, Iterator

from gpuroom_agent.sources.logs.layout import Layout, read_header, require_enough, split_row
from gpuroom_agent.sources.logs.sample import NEEDS_TOTAL, LogOptions, ParseNotes, Sample, cannot_read, quoted
from gpuroom_agent.sources.logs.times import RESAVE_TIMES, TimeReader
from gpuroom_core.errors import GpuroomError

_MAX_CACHED_CELLS = 2**16
_LOST_SECONDS = "Its times have no seconds, as after a spreadsheet, so several samples share one."


class _SizeCache(dict[str, int | None]):
    """One column's cells and their values. A log repeats few values many times, so each is parsed once."""

    def __init__(self, layout: Layout, role: str) -> None:
        self._layout, self._role = layout, role

    def __missing__(self, cell: str) -> int | None:
        if len(self) > _MAX_CACHED_CELLS:
            self.clear()
        if len(cell) > 64:
            raise ValueError(f"{quoted(cell)} is not an amount of memory")
        size_bytes = self[cell] = self._layout.size_bytes(cell, self._role)
        return size_bytes


class _RowReader:
    def __init__(self, layout: Layout, options: LogOptions, times: TimeReader) -> None:
        require_enough(layout, options)
        places = layout.places
        self.layout, self._times, self._total_bytes = layout, times, options.total_bytes
        self._gpu = places.get("index", places.get("id"))
        self._host, self._name = places.get("host"), places.get("name")
        # If nothing else distinguishes the GPUs, the times are needed for that, even if --interval replaces them.
        needs_times = not options.interval_s or (self._gpu is None and not options.gpu_count)
        self._time, self._date = places.get("time") if needs_times else None, places.get("date")
        self._used, self._free, self._total, self._reserved = (
            (places[role], _SizeCache(layout, role)) if role in places else None
            for role in ("used", "free", "total", "reserved")
        )
        self._last_at: dict[str, float] = {}

    def read(self, cells: list[str]) -> Sample:
        """Raises ValueError for a row that holds no sample."""
        at, gpu = 0.0, ""
        if self._time is not None:
            cell = cells[self._time]
            at = self._times.seconds(cell if self._date is None else f"{cells[self._date]} {cell.strip()}")
        if self._gpu is not None:
            gpu = cells[self._gpu].strip()
            if not (gpu.isdecimal() and len(gpu) < 7):
                gpu = _gpu_label(gpu)
            if self._host is not None:
                gpu = f"{cells[self._host].strip()}/{gpu}"
        used_bytes = self._used[1][cells[self._used[0]]] if self._used else None
        free_bytes = self._free[1][cells[self._free[0]]] if self._free else None
        total_bytes = self._total[1][cells[self._total[0]]] if self._total else None
        reserved_bytes = self._reserved[1][cells[self._reserved[0]]] if self._reserved else None
        total_bytes = self._total_bytes or total_bytes
        if free_bytes is not None:
            if used_bytes is None:
                used_bytes = max(0, total_bytes - free_bytes - (reserved_bytes or 0)) if total_bytes else None
            elif total_bytes:
                reserved_bytes = max(0, total_bytes - used_bytes - free_bytes)
            else:
                total_bytes = used_bytes + free_bytes + (reserved_bytes or 0)
        if used_bytes is None:
            raise ValueError("it has no memory reading")
        if not total_bytes:
            raise ValueError(NEEDS_TOTAL.rstrip("."))
        if self._times.repeats_minute:
            if self._gpu is not None and self._last_at.get(gpu) == at:
                raise cannot_read(_LOST_SECONDS, RESAVE_TIMES)
            self._last_at[gpu] = at
        name = None if self._name is None else cells[self._name]
        return Sample(at, gpu, used_bytes, total_bytes, reserved_bytes or 0, name)

    def read_uneven(self, cells: list[str]) -> Sample:
        """Read a row with extra columns. A script may add its own at the start, and a valid time confirms that."""
        width = self.layout.width
        if len(cells) > width and not "".join(cells[width:]).strip():
            return self.read(cells)
        if len(cells) < width or self._time is None:
            raise ValueError(f"it has {len(cells)} columns, not {width}")
        try:
            return self.read(cells[-width:])
        except ValueError:
            raise ValueError(f"it has {len(cells)} columns, not {width}") from None

    def is_cut_off(self, cell: str, earlier_cell: str) -> bool:
        """For a line with no line end: whether its last cell is needed and is shorter than in the GPU's last row."""
        if self.layout.width - 1 not in self.layout.places.values():
            return False
        last, whole = cell.strip(), earlier_cell.strip()
        return not last.endswith(whole[-1]) if whole[-1:].isalpha() else len(last) < len(whole)


def read_rows(
    lines: Iterable[tuple[int, str]], layout: Layout, options: LogOptions, notes: ParseNotes
) -> Iterator[Sample]:
    """A sample's `gpu` is empty where the log does not name it."""
    times = TimeReader(options.date_order)
    reader, header = _RowReader(layout, options, times), ""
    last_cells: dict[str, str] = {}
    for number, line in lines:
        cells = split_row(line, layout.separator)
        try:
            sample = reader.read(cells) if len(cells) == layout.width else reader.read_uneven(cells)
            if line[-1] != "\n" and reader.is_cut_off(cells[-1], last_cells.get(sample.gpu, "")):
                raise ValueError("it is cut off")
        except GpuroomError as error:
            raise GpuroomError(f"{error} (line {number})") from None
        except ValueError as error:
            if line == header or not line.strip(' ,;|"\t\r\n'):
                continue
            new_layout = read_header(line)
            if new_layout and new_layout.has_memory:
                header = line
                if not options.columns:
                    # Another run, appended to the same file, may have asked for other columns.
                    layout, reader = new_layout, _RowReader(new_layout, options, times)
            elif not line.startswith("#"):
                notes.skip(number, str(error) if line[-1] == "\n" else "it is cut off")
        else:
            last_cells[sample.gpu] = cells[-1]
            yield sample


def _gpu_label(cell: str) -> str:
    """Accept an index such as "1.0", which a spreadsheet may write."""
    if index := re.fullmatch(r"([0-9]{1,6})[.,]0+", cell):
        return index[1]
    if not re.search("[0-9]", cell) or len(cell) > 100:
        raise ValueError(f"{quoted(cell)} names no GPU")
    return cell
