"""Read logs that are made of rows: the CSV of `nvidia-smi --query-gpu` and `--query-compute-apps`, dmon and pmon."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, count, groupby

from gpuroom_agent.sources.logs.cells import CellReader, Columns
from gpuroom_agent.sources.logs.column_checks import reconcile_with_header
from gpuroom_agent.sources.logs.forms import OtherForms, form_of_layout
from gpuroom_agent.sources.logs.layout import Layout, read_header
from gpuroom_agent.sources.logs.lines import Block, lines_of
from gpuroom_agent.sources.logs.sample import LogOptions, ParseNotes, Sample, cannot_read
from gpuroom_agent.sources.logs.times import TimeReader
from gpuroom_core.errors import GpuroomError

_MAX_KNOWN_FILLERS = 64
# Enough rows to include the latest one of each GPU of a node.
_RECENT_ROWS = 16
_BEFORE_HEADER = "it comes before the header"
_DIGIT = re.compile("[0-9]")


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
        for first, text in blocks:
            samples = self._read_together(range(first, first + text.count("\n")), text)
            yield from self._read_in_parts(first, lines_of(text)) if samples is None else [samples]
        self._others.finish()

    def _read_in_parts(self, first: int, lines: list[str]) -> Iterator[list[Sample]]:
        """The rows stay together where they can, so that a repeated header or a stray line costs little."""
        kept = [line not in self._fillers for line in lines]
        if any(kept) and not all(kept):
            samples = self._read_together(list(compress(count(first), kept)), "".join(compress(lines, kept)))
            if samples is not None:
                yield samples
                return
        for extra, group in groupby(enumerate(lines, first), lambda entry: self._extra_cells(entry[1])):
            numbers, some_lines = zip(*group, strict=True)
            samples = self._read_together(numbers, "".join(some_lines), extra) if extra >= 0 else None
            yield from map(self._read_line, numbers, some_lines) if samples is None else [samples]

    def _extra_cells(self, line: str) -> int:
        layout = self._cells.layout
        return -1 if line in self._fillers else max(-1, len(layout.cells(line)) - layout.width)

    def _read_together(self, numbers: Sequence[int], text: str, extra: int = 0) -> list[Sample] | None:
        """None if a line needs a closer look. Each line has `extra` more cells than the header."""
        if self._left_out or not text.endswith("\n") or not (columns := self._cells.layout.columns(text, extra)):
            return None
        if (own := self._own_columns(columns)) is None:
            return None
        try:
            samples = self._cells.read(numbers, own)
        except (ValueError, GpuroomError):
            return None
        self._others.back_to_own_form()
        for sample, cell in zip(samples[-_RECENT_ROWS:], columns[-1][-_RECENT_ROWS:], strict=True):
            self._last_cells[sample.gpu] = cell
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
        width, own = self._cells.layout.width, self._own_columns([[cell] for cell in cells])
        try:
            if own is not None:
                return self._cells.read([number], own)
        except ValueError:
            if not "".join(cells[width:]).strip():
                raise
        raise ValueError(f"it has {len(cells)} columns, not {width}")

    def _own_columns(self, columns: Columns) -> Columns | None:
        """There may be empty columns at the end. Or a script adds its own at the start, which a valid time confirms."""
        width = self._cells.layout.width
        if len(columns) < width:
            return None
        if not "".join(chain.from_iterable(columns[width:])).strip():
            return columns[:width]
        return columns[-width:] if self._cells.reads_times else None

    def _needs_last_cell(self) -> bool:
        layout = self._cells.layout
        return any(place == layout.width - 1 and role != "command" for role, place in layout.places.items())

    def _read_other_line(self, number: int, line: str, cause: str) -> list[Sample]:
        layout = self._cells.layout
        if not self._options.columns:
            self._others.check(number, line)
        header = read_header(line) if line[-1] == "\n" else None
        # A narrower header with no memory may be a job's own output. Rows below it would not fit anyway.
        if header and (header.memory_role or header.width >= layout.width):
            self._use_header(number, header)
            self._fillers = set() if self._left_out else {line}
        elif not line.strip(' ,;|"\t\r\n') or line.lstrip('" ').startswith("#"):
            if len(self._fillers) < _MAX_KNOWN_FILLERS:
                self._fillers.add(line)
        elif self._left_out != _BEFORE_HEADER or (len(layout.cells(line)) >= layout.width and _DIGIT.search(line)):
            self._notes.skip(number, cause)
            was_row = line[-1] != "\n" or len(layout.cells(line)) > layout.width / 2
            if layout.per_process and was_row and not self._left_out and _DIGIT.search(line):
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
            self._notes.note("A header in the log names no memory.used column, so the rows below it were left out.")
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
