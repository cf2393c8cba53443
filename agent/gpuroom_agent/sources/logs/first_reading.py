"""Say at once that a log's rows hold nothing to analyse, because then it would not help to ask for a flag."""

import re
from collections.abc import Iterable
from contextlib import suppress

from gpuroom_agent.sources.logs.forms import form_begun_by
from gpuroom_agent.sources.logs.layout import Layout
from gpuroom_agent.sources.logs.sample import RECORD_GPUS, all_unknown, cannot_read, quoted

_PERCENTAGE = re.compile(r"\s*[0-9.,]+ ?%\s*")


def has_reading(lines: Iterable[str], layout: Layout) -> bool:
    return any(_is_amount(_memory_cell(line, layout) or "") for line in lines)


def require_reading(lines: Iterable[tuple[int, str]], layout: Layout) -> None:
    sizes, header = layout.sizes(layout.memory_role or ""), None
    has_rows = False
    unknown: str | None = None
    percentage: tuple[int, str] | None = None
    for number, line in lines:
        cell = _memory_cell(line, layout)
        if cell is not None and _is_amount(cell):
            return
        if line != header and form_begun_by(line):
            if header:
                return  # Below another header, the readings may be in another column.
            header = line
            continue
        has_rows |= line != header and not line.startswith("#") and any(map(str.isdigit, line))
        if cell is not None and _PERCENTAGE.fullmatch(cell):
            percentage = percentage or (number, cell)
        elif cell is not None and not unknown:
            with suppress(ValueError):
                unknown = cell if sizes[cell] is None else None
    if percentage:
        raise cannot_read(
            f"In line {percentage[0]}, the memory is {quoted(percentage[1])}, which is a percentage and not an amount.",
            f"Check --columns, or record with {RECORD_GPUS}.",
        )
    if unknown is not None:
        raise all_unknown(unknown, of_processes=layout.per_process)
    if not has_rows:
        raise cannot_read("It has a header, but no rows with memory readings below it.")


def _memory_cell(line: str, layout: Layout) -> str | None:
    cells = layout.cells(line)
    if len(cells) < layout.width or line.startswith("#") or not line.strip(' ,;|"\t\r\n'):
        return None
    # A script may add its own columns at the start.
    start = len(cells) - layout.width if "".join(cells[layout.width :]).strip() else 0
    return cells[start + layout.places[layout.memory_role or ""]]


def _is_amount(cell: str) -> bool:
    return cell.strip()[:1].isdecimal() and "%" not in cell
