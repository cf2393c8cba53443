"""Read logs that are made of rows: the CSV of `nvidia-smi --query-gpu` and `--query-compute-apps`, dmon and pmon."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress, groupby, repeat

from gpuroom_agent.sources.logs.cells import CellReader
from gpuroom_agent.sources.logs.column_checks import reconcile_with_header
from gpuroom_agent.sources.logs.forms import OtherForms, form_of_layout
from gpuroom_agent.sources.logs.layout import Layout, read_header
from gpuroom_agent.sources.logs.lines import Block
from gpuroom_agent.sources.logs.sample import LogOptions, ParseNotes, Sample, cannot_read
from gpuroom_agent.sources.logs.times import TimeReader
from gpuroom_core.errors import GpuroomError

_MAX_KNOWN_FILLERS = 64
# Enough rows to include the latest one of each GPU of a node.
_RECENT_ROWS = 16
_BEFORE_HEADER = "it comes before the header"
_ROW_WITH_TIME = re.compile(r"[0-9]:[0-9]{2}.*[,;\t].*[0-9]|[0-9] MiB")


def read_rows(blocks: Iterable[Block], layout: Layout, options: LogOptions, notes: ParseNotes) -> Iterator[Sample]:
    """A sample's `gpu` is empty where the log does not name it."""
    return chain.from_iterable(_Rows(layout, options, notes).read(blocks))


class _Rows:
    def __init__(self, layout: Layout, options: LogOptions, notes: ParseNotes) -> None:
        self._options, self._notes, self._form = options, notes, form_of_layout(layout)
        self._cells = CellReader(layout, options, TimeReader(options.date_order), notes)
        self._others = OtherForms(self._form, notes)
        self._header: Layout | None = None
        self._left_out = None if options.columns else _BEFORE_HEADER  # why the present rows are not read
        self._fillers: set[str] = set()  # lines that change nothing, such as the present header when it is repeated
        self._last_cells: dict[str, str] = {}

    def read(self, blocks: Iterable[Block]) -> Iterator[list[Sample]]:
        for first, lines in blocks:
            numbers: Sequence[int] = range(first, first + len(lines))
            if (samples := self._read_whole_block(numbers, lines)) is not None:
                yield samples
                continue
            # The lines that fit stay together, so that a stray line in every block costs little.
            for fits, group in groupby(zip(numbers, lines, strict=True), lambda entry: self._may_be_row(entry[1])):
                some_numbers, some_lines = zip(*group, strict=True)
                samples = self._read_together(some_numbers, some_lines) if fits else None
                yield from map(self._read_line, some_numbers, some_lines) if samples is None else [samples]
        self._others.finish()

    def _may_be_row(self, line: str) -> bool:
        layout = self._cells.layout
        return line not in self._fillers and len(layout.cells(line)) == layout.width

    def _read_whole_block(self, numbers: Sequence[int], lines: list[str]) -> list[Sample] | None:
        if not self._fillers.isdisjoint(lines):
            kept = [line not in self._fillers for line in lines]
            numbers, lines = list(compress(numbers, kept)), list(compress(lines, kept))
        return self._read_together(numbers, lines) if lines else []

    def _read_together(self, numbers: Sequence[int], lines: Sequence[str]) -> list[Sample] | None:
        """None if a line needs a closer look."""
        layout = self._cells.layout
        if self._left_out or not lines[-1].endswith("\n"):
            return None
        is_plain = not layout.per_process and '"' not in "".join(lines)
        rows = list(map(str.split, lines, repeat(layout.separator)) if is_plain else map(layout.cells, lines))
        try:
            samples = self._cells.read(numbers, rows) if len(rows[0]) == layout.width else None
        except (ValueError, GpuroomError):
            return None
        if samples:
            self._others.back_to_own_form()
            for sample, cells in zip(samples[-_RECENT_ROWS:], rows[-_RECENT_ROWS:], strict=True):
                self._last_cells[sample.gpu] = cells[-1]
        return samples

    def _read_line(self, number: int, line: str) -> list[Sample]:
        if line in self._fillers:
            return []
        cells = self._cells.layout.cells(line)
        try:
            if self._left_out:
                raise ValueError(self._left_out)
            may_be_cut_off = line[-1] != "\n" and self._needs_last_cell()
            if may_be_cut_off and not "".join(cells[-1:]).strip():
                raise ValueError("it is cut off")
            (sample,) = self._read_row(number, cells)
            earlier_cell = self._last_cells.get(sample.gpu, "")
            if may_be_cut_off and sample.used_bytes is not None and _is_shorter(cells[-1], earlier_cell):
                raise ValueError("it is cut off")
        except GpuroomError as error:
            raise GpuroomError(f"{error} (line {number})") from None
        except ValueError as error:
            return self._read_other_line(number, line, str(error) if line[-1] == "\n" else "it is cut off")
        self._others.back_to_own_form()
        self._last_cells[sample.gpu] = cells[-1]
        return [sample]

    def _read_row(self, number: int, cells: list[str]) -> list[Sample]:
        """A row may have extra columns. A script may add its own at the start, and a valid time confirms that."""
        width = self._cells.layout.width
        if len(cells) >= width and not "".join(cells[width:]).strip():
            return self._cells.read([number], [cells[:width]])
        if len(cells) > width and self._cells.reads_times:
            with suppress(ValueError):
                return self._cells.read([number], [cells[-width:]])
        raise ValueError(f"it has {len(cells)} columns, not {width}")

    def _needs_last_cell(self) -> bool:
        layout = self._cells.layout
        return any(place == layout.width - 1 and role != "command" for role, place in layout.places.items())

    def _read_other_line(self, number: int, line: str, cause: str) -> list[Sample]:
        is_other_form = not self._options.columns and self._others.check(number, line)
        if line[-1] == "\n" and (header := read_header(line)):
            self._use_header(number, header)
            self._fillers = set() if self._left_out else {line}
        elif not line.strip(' ,;|"\t\r\n') or line.lstrip('" ').startswith("#"):
            if len(self._fillers) < _MAX_KNOWN_FILLERS:
                self._fillers.add(line)
        elif self._left_out != _BEFORE_HEADER or _ROW_WITH_TIME.search(line) or is_other_form:
            self._notes.skip(number, cause)
            layout = self._cells.layout
            was_row = line[-1] != "\n" or len(layout.cells(line)) > layout.width / 2
            if layout.per_process and was_row and not self._left_out and re.search("[0-9]", line):
                return [Sample(number, 0.0, "", None, 0)]  # A process may be missing from its moment.
        return []

    def _use_header(self, number: int, header: Layout) -> None:
        """Another run, appended to the same file, may have asked for other columns."""
        earlier, self._header = self._header, header
        if self._options.columns:
            if earlier and earlier.headings != header.headings:
                raise cannot_read(
                    f"Its header changes in line {number}, so --columns cannot fit all of it.",
                    "Leave --columns out, or split the file there.",
                )
            if header.width == self._cells.layout.width:
                reconcile_with_header(self._cells.layout, header)
        elif not header.memory_role:
            self._left_out = f"its header in line {number} has no memory.used column"
        elif form_of_layout(header) != self._form:
            self._left_out = "it is in another form"
        else:
            self._left_out = None
            if header != self._cells.layout:
                self._cells = CellReader(header, self._options, self._cells.times, self._notes)


def _is_shorter(cell: str, earlier_cell: str) -> bool:
    last, whole = cell.strip(), earlier_cell.strip()
    if whole.startswith("["):  # The driver gave no reading, so there is nothing to compare with.
        return False
    return not last.endswith(whole[-1]) if whole[-1:].isalpha() else len(last) < len(whole)
