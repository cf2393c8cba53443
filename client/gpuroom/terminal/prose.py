"""Headings and wrapped paragraphs for reports in the terminal."""

import shutil
import textwrap

import click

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
