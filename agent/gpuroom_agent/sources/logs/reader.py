"""Detect the format of a log, and read its samples."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import TextIO

from msgspec import msgpack

from gpuroom_agent.sources.logs.layout import SEPARATORS, Layout, layout_of, read_header, split_row
from gpuroom_agent.sources.logs.rows import read_rows
from gpuroom_agent.sources.logs.sample import MAX_LINE_CHARS, LogOptions, ParseNotes, Sample, cannot_read, quoted
from gpuroom_agent.sources.logs.sweeps import number_gpus
from gpuroom_agent.sources.logs.table import BANNER, read_tables
from gpuroom_core.text import counted

HEAD_LINES = 500


def read_log(file: TextIO, options: LogOptions, notes: ParseNotes) -> Iterator[Sample]:
    """The samples in file order. Raises GpuroomError, at once or while iterating, if the log lacks needed data."""
    lines = _numbered_lines(file, notes)
    head = list(islice(lines, HEAD_LINES))
    if any(BANNER.match(line) for _, line in head):
        samples = read_tables(chain(head, lines), options, notes)
    else:
        layout, start = _find_layout([line for _, line in head], options)
        samples = read_rows(chain(head[start:], lines), layout, options, notes)
        if not layout.places.keys() & {"index", "id"}:
            samples = number_gpus(samples, options.gpu_count, notes)
    return _at_intervals(samples, options.interval_s) if options.interval_s else samples


def in_time_order(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Sort on disk, so that a log of any length fits in memory."""
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE samples (at, packed)")
        database.executemany("INSERT INTO samples VALUES (?, ?)", ((s.at, msgpack.encode(s)) for s in samples))
        decoder = msgpack.Decoder(Sample)
        for (packed,) in database.execute("SELECT packed FROM samples ORDER BY at, rowid"):
            yield decoder.decode(packed)


def _numbered_lines(file: TextIO, notes: ParseNotes) -> Iterator[tuple[int, str]]:
    number = 0
    while line := file.readline(MAX_LINE_CHARS + 1):
        number += 1
        if len(line) <= MAX_LINE_CHARS or line.endswith("\n"):
            yield number, line
            continue
        notes.skip(number, f"it is longer than {MAX_LINE_CHARS:,} characters")
        while line and not line.endswith("\n"):
            line = file.readline(MAX_LINE_CHARS)


def _find_layout(head: list[str], options: LogOptions) -> tuple[Layout, int]:
    """The layout, and the number of lines before the first row."""
    rows = [line for line in head if any(char.isdigit() for char in line)]
    if sum("\0" in line for line in head) > len(head) / 2:
        raise cannot_read("It is not UTF-8 text. If PowerShell or a spreadsheet wrote it, pass --encoding utf-16.")
    headers = [(layout, number) for number, line in enumerate(head, 1) if (layout := read_header(line))]
    if not options.columns and headers:
        return next((found for found in headers if found[0].has_memory), headers[0])
    if not rows:
        raise cannot_read(f"It holds no readings, or only lines of over {MAX_LINE_CHARS:,} characters.")
    # An early row, but not the first, which may be a title.
    example = quoted(rows[:5][-1])
    if not options.columns:
        raise cannot_read(
            f"No header in its first {HEAD_LINES} lines says what the columns of {example} are.",
            "Name them as --query-gpu did, such as --columns timestamp,memory.used,memory.total;",
            "add --interval if there is no time among them, and --total if there is no total.",
        )
    fits = {mark: sum(len(split_row(row, mark)) == len(options.columns) for row in rows) for mark in SEPARATORS}
    separator = max(fits, key=lambda mark: fits[mark])
    if not fits[separator]:
        raise cannot_read(f"--columns gives {counted(len(options.columns), 'name')}, which does not fit {example}.")
    return layout_of(options.columns, separator), 0


def _at_intervals(samples: Iterable[Sample], interval_s: float) -> Iterator[Sample]:
    counts: Counter[str] = Counter()
    for sample in samples:
        sample.at = counts[sample.gpu] * interval_s
        counts[sample.gpu] += 1
        yield sample
