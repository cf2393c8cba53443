"""Cut a log into blocks of lines, so that the readers can work on many lines at once in bounded memory."""

import io
from collections.abc import Iterable, Iterator
from typing import TextIO

from gpuroom_agent.sources.logs.sample import MAX_LINE_CHARS, ParseNotes

_BLOCK_CHARS = 2**14

# The number of the first line, and the lines with their line ends.
Block = tuple[int, list[str]]


def read_blocks(file: TextIO, notes: ParseNotes) -> Iterator[Block]:
    """A line that is too long is counted as skipped, and replaced by an empty one."""
    number = 1
    while text := file.read(_BLOCK_CHARS):
        text += (rest := file.readline(MAX_LINE_CHARS + 1))
        while len(rest) > MAX_LINE_CHARS and not rest.endswith("\n"):
            rest = file.readline(MAX_LINE_CHARS + 1)
        lines = io.StringIO(text).readlines()
        if max(map(len, lines)) > MAX_LINE_CHARS:
            for place, line in enumerate(lines):
                if len(line.removesuffix("\n")) > MAX_LINE_CHARS:
                    notes.skip(number + place, f"it is longer than {MAX_LINE_CHARS:,} characters")
                    lines[place] = "\n"
        yield number, lines
        number += len(lines)


def numbered_lines(blocks: Iterable[Block]) -> Iterator[tuple[int, str]]:
    for number, lines in blocks:
        yield from enumerate(lines, number)
