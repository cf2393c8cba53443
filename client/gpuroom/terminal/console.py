"""Print lines and tables to the terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpuroom_core.text import printable


def console() -> Console:
    """Piped output is not cut or wrapped, so that grep finds whole lines."""
    result = Console(markup=False, highlight=False, emoji=False)
    if not result.is_terminal:
        result.width = 4096
    return result


def print_lines(lines: Iterable[Text]) -> None:
    screen, page = console(), []
    for line in lines:
        if line.no_wrap:
            line.truncate(screen.width, overflow="ellipsis")
        page.append(line)
    screen.print(Text("\n").join(page))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text("-" if cell is None else printable(str(cell))) for cell in row))
    console().print(table)
