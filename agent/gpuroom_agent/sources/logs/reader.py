"""Detect the form of a log, and read its samples."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TextIO

from gpuroom_agent.sources.logs.column_checks import reconcile_with_header, require_known_unit, require_memory
from gpuroom_agent.sources.logs.first_reading import has_reading, require_reading
from gpuroom_agent.sources.logs.forms import BANNER, REPORT_TITLE
from gpuroom_agent.sources.logs.index_check import check_indices
from gpuroom_agent.sources.logs.layout import SEPARATORS, Layout, layout_of, read_header, split_row
from gpuroom_agent.sources.logs.lines import Block, lines_of, numbered_lines, read_blocks
from gpuroom_agent.sources.logs.moments import add_up_processes
from gpuroom_agent.sources.logs.report import GPU_HEADING, RECORD_REPORTS, read_reports
from gpuroom_agent.sources.logs.rows import read_rows
from gpuroom_agent.sources.logs.sample import (
    MAX_LINE_CHARS,
    RECORD_GPUS,
    LogOptions,
    ParseNotes,
    Sample,
    all_unknown,
    cannot_read,
    quoted,
)
from gpuroom_agent.sources.logs.sweeps import number_gpus
from gpuroom_agent.sources.logs.table import read_tables
from gpuroom_core.text import counted

HEAD_LINES = 500
_DRIVER_SAYS_UNKNOWN = re.compile(r"\[(?:N/A|Not Supported|Unknown Error|Insufficient Permissions)\]|ERR!", re.I)
_MAY_BE_SIZE = re.compile(r"[0-9] ?[MG]i?B|(?:^|[,;\t])\s*[0-9]{3,}\s*(?:[,;\t]|$)", re.I)


def read_log(file: TextIO, options: LogOptions, notes: ParseNotes) -> Iterator[Sample]:
    """The samples in file order. Raises GpuroomError, at once or while iterating, if the log lacks needed data."""
    blocks, head_blocks, lines = read_blocks(file, notes), list[Block](), list[str]()
    while len(lines) < HEAD_LINES and (block := next(blocks, None)):
        head_blocks.append(block)
        lines += lines_of(block[1])
    head = lines[:HEAD_LINES]
    if sum("\0" in line for line in head) > len(head) / 2:
        raise cannot_read("It is not UTF-8 text. If PowerShell or a spreadsheet wrote it, pass --encoding utf-16.")
    first = next(
        (line for line in head if BANNER.match(line) or REPORT_TITLE.match(line) or GPU_HEADING.match(line)), ""
    )
    if BANNER.match(first):
        samples = read_tables(numbered_lines(chain(head_blocks, blocks)), options, notes)
    elif first:
        samples = read_reports(numbered_lines(chain(head_blocks, blocks)), options, notes)
    else:
        layout = _find_layout(head, options)
        require_memory(layout, options)
        require_known_unit(layout, head)
        if not has_reading(head, layout):
            require_reading(numbered_lines(chain(head_blocks, blocks)), layout)
            file.seek(0)
            notes.skipped_lines, head_blocks, blocks = 0, [], read_blocks(file, notes)
        samples = _samples_of_rows(chain(head_blocks, blocks), layout, options, notes)
    return _at_intervals(samples, options.interval_s) if options.interval_s else samples


def _samples_of_rows(
    blocks: Iterable[Block], layout: Layout, options: LogOptions, notes: ParseNotes
) -> Iterator[Sample]:
    samples, names_gpus = read_rows(blocks, layout, options, notes), layout.gpu_place is not None
    if layout.per_process:
        knows_gpus = names_gpus or options.gpu_count == 1
        samples = add_up_processes(samples, notes, has_times="time" in layout.places, knows_gpus=knows_gpus)
    elif not names_gpus:
        samples = number_gpus(samples, options.gpu_count, notes)
    elif "index" in layout.places:
        samples = check_indices(samples, layout.headings[layout.places["index"]])
    return samples


def _find_layout(head: list[str], options: LogOptions) -> Layout:
    headers = [layout for line in head if (layout := read_header(line))]
    if not options.columns and headers:
        # A whole GPU's figures say more than those of its processes.
        return min(headers, key=lambda layout: (not layout.memory_role, layout.per_process))
    rows = [line for line in head if any(char.isdigit() for char in line) or _DRIVER_SAYS_UNKNOWN.search(line)]
    if not rows:
        raise cannot_read(f"It holds no readings, or only lines of over {MAX_LINE_CHARS:,} characters.")
    # An early row, but not the first, which may be a title.
    example = quoted(rows[:5][-1])
    if not options.columns:
        _refuse_what_columns_cannot_mend(head, rows)
        raise cannot_read(
            f"No header in its first {HEAD_LINES} lines says what the columns of {example} are.",
            "Name them as --query-gpu did, such as --columns timestamp,memory.used,memory.total;",
            "add --interval if there is no time among them, and --total if there is no total.",
        )
    fits = {mark: sum(len(split_row(row, mark)) == len(options.columns) for row in rows) for mark in SEPARATORS}
    separator = max(fits, key=lambda mark: fits[mark])
    if not fits[separator]:
        raise cannot_read(f"--columns gives {counted(len(options.columns), 'name')}, which does not fit {example}.")
    layout = layout_of(options.columns, separator)
    if header := next((header for header in headers if header.width == layout.width), None):
        reconcile_with_header(layout, header)
    return layout


def _refuse_what_columns_cannot_mend(head: list[str], rows: list[str]) -> None:
    text = "".join(head)
    if "<nvidia_smi_log>" in text:
        raise cannot_read("It is the XML of `nvidia-smi -q -x`, which cannot be read.", RECORD_REPORTS)
    if re.search(r"^\s*(?:FB Memory Usage|Used +: )", text, re.M):
        raise cannot_read("It is a part of `nvidia-smi -q`, without the lines that name the GPUs.", RECORD_REPORTS)
    if re.search(r"[0-9]MiB */ *[0-9]+MiB", text):
        raise cannot_read(
            "It is a part of the table of plain `nvidia-smi`, without the lines that name the GPUs and the times.",
            f"Record with {RECORD_GPUS}.",
        )
    unknown = [found[0] for row in rows if (found := _DRIVER_SAYS_UNKNOWN.search(row))]
    if len(unknown) > len(rows) / 2 and not any(map(_MAY_BE_SIZE.search, rows)):
        raise all_unknown(unknown[0])


def _at_intervals(samples: Iterable[Sample], interval_s: float) -> Iterator[Sample]:
    counts: Counter[str] = Counter()
    for sample in samples:
        sample.at = counts[sample.gpu] * interval_s
        counts[sample.gpu] += 1
        yield sample
