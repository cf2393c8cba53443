"""Headings and wrapped paragraphs for reports in the terminal."""

import shutil
import textwrap
from collections.abc import Sequence

import click
from rich.cells import cell_len

from gpuroom_core.text import printable


def page_width() -> int:
    return max(40, min(100, shutil.get_terminal_size().columns))


def heading(text: str) -> str:
    # `click.echo` drops the style unless it writes to a terminal.
    return click.style(text, bold=True)


def wrap(text: str, width: int, lead: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text), width, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )


def section(title: str, items: list[str], width: int) -> list[str]:
    return ["", heading(title), *(line for item in items for line in wrap(item, width, "  - "))] if items else []


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table whose first row has the headings. Unlike a table of rich, it does not depend on a terminal's width."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = (zip(row, widths, strict=True) for row in cells)
    return ["  ".join(cell + " " * (width - cell_len(cell)) for cell, width in row).rstrip() for row in padded]
