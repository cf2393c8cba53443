"""Cut a log into blocks of lines, so that the readers can work on many lines at once in bounded memory."""

import io
from collections.abc import Iterable, Iterator
from typing import TextIO

from gpuroom_agent.sources.logs.sample import MAX_LINE_CHARS, ParseNotes

# The number of the first line, and the text of one or more whole lines.
Block = tuple[int, str]


def read_blocks(file: TextIO, notes: ParseNotes) -> Iterator[Block]:
    """A line that is too long is counted as skipped, and replaced by an empty one."""
    number = 1
    # At this size, only a block's last line can be too long.
    while text := file.read(MAX_LINE_CHARS):
        last_start = text.rfind("\n") + 1
        text += (rest := file.readline(MAX_LINE_CHARS + 1))
        if len(text) - last_start - text.endswith("\n") > MAX_LINE_CHARS:
            while rest and not rest.endswith("\n"):
                rest = file.readline(MAX_LINE_CHARS)
            text = text[:last_start] + "\n"
            notes.skip(number + text.count("\n") - 1, f"it is longer than {MAX_LINE_CHARS:,} characters")
        yield number, text
        number += text.count("\n")


def lines_of(text: str) -> list[str]:
    """With their line ends. `splitlines` would also cut at a form feed and other characters."""
    return io.StringIO(text).readlines()


def numbered_lines(blocks: Iterable[Block]) -> Iterator[tuple[int, str]]:
    for number, text in blocks:
        yield from enumerate(lines_of(text), number)
