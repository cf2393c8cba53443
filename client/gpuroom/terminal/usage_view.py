"""Usage as a table and as CSV."""

import csv
import sys
from collections.abc import Iterable

import click
from rich.table import Column, Table
from rich.text import Text

from gpuroom.terminal.console import console
from gpuroom_core.text import printable
from gpuroom_core.units import GIB, format_bytes
from gpuroom_core.wire import api

_FORMULA_STARTS = ("=", "+", "-", "@")
_MEMORY_HEADINGS = ("GPU-hours", "Held GiB-h", "Used GiB-h", "Idle GiB-h", "Idle")
_ALLOCATION_HEADINGS = ("Held GPU-h", "Used GPU-h", "Idle GPU-h", "Idle", "Busy")
_NOTHING = {"account": "Slurm job had a GPU", "namespace": "pod had a GPU", "job": "Slurm job or pod had a GPU"}


def name_of(line: api.UsageLine, by: str) -> str:
    return printable(line.name or ("(none)" if by == "account" else "(unknown)"))


def print_usage_table(usage: api.Usage) -> None:
    span = f"from {usage.since.astimezone():%Y-%m-%d %H:%M} to {usage.until.astimezone():%Y-%m-%d %H:%M %Z}"
    label = "[simulated] " if usage.simulated else ""
    if not usage.usage:
        click.echo(f"{label}No {_NOTHING.get(usage.by, 'process held GPU memory')} {span}.")
        return
    click.echo(f"{label}Usage {span}\n")
    allocated = [line for line in usage.usage if line.allocated_gpu_hours is not None]
    if usage.by not in _NOTHING:
        table = _table(usage.by, _MEMORY_HEADINGS)
        for line in usage.usage:
            table.add_row(Text(name_of(line, usage.by)), *_memory_figures([line]))
        table.add_row("Total", *_memory_figures(usage.usage), style="bold")
        console().print(table)
        click.echo("\nThe GPUs that Slurm or Kubernetes gave to jobs\n" if allocated else "", nl=bool(allocated))
    if allocated:
        print_allocations(allocated, usage.by)


def print_allocations(lines: list[api.UsageLine], by: str) -> None:
    table = _table(by, (*_ALLOCATION_HEADINGS, *("Peak", "Of", "Owner") * (by == "job")))
    for line in lines:
        sizes = ("-" if size is None else format_bytes(size) for size in (line.peak_bytes, line.gpu_total_bytes))
        owner = Text(printable("/".join(filter(None, (line.account, line.user))) or "-"))
        of_job = [*map(Text, sizes), owner] if by == "job" else []
        table.add_row(Text(name_of(line, by)), *_allocation_figures([line]), *of_job)
    table.add_row("Total", *_allocation_figures(lines), style="bold")
    console().print(table)


def _table(by: str, headings: Iterable[str]) -> Table:
    figures = (
        Column(heading, overflow="fold") if heading == "Owner" else Column(heading, justify="right", no_wrap=True)
        for heading in headings
    )
    return Table(Column(by.title(), overflow="fold"), *figures, box=None, pad_edge=False)


def _memory_figures(lines: list[api.UsageLine]) -> list[str]:
    sizes = (_total(lines, name) for name in ("held_byte_hours", "used_byte_hours", "idle_byte_hours"))
    held, used, idle = (None if size is None else size / GIB for size in sizes)
    return [*map(_amount, (_total(lines, "gpu_hours"), held, used, idle)), _share(idle, held)]


def _allocation_figures(lines: list[api.UsageLine]) -> list[str]:
    held, used, idle = (_total(lines, name) for name in ("allocated_gpu_hours", "used_gpu_hours", "idle_gpu_hours"))
    measured = [line for line in lines if line.utilization_ratio is not None]
    busy = sum((line.utilization_ratio or 0) * (line.allocated_gpu_hours or 0) for line in measured)
    return [
        *map(_amount, (held, used, idle)),
        _share(idle, (used or 0) + (idle or 0)),
        _share(busy, _total(measured, "allocated_gpu_hours")),
    ]


def _total(lines: list[api.UsageLine], name: str) -> float | None:
    known: list[float] = [value for line in lines if (value := getattr(line, name)) is not None]
    # The server sends four decimals. Rounding to those removes the error of the sum, as the page does too.
    return round(sum(known), 4) if known else None


def _amount(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}"


def _share(part: float | None, whole: float | None) -> str:
    return f"{part / whole:.0%}" if whole and part is not None else "-"


def print_usage_csv(usage: api.Usage) -> None:
    """The columns by user and by node are those of the first release, because programs read them by position."""
    figures = ("gpu_hours", "held_byte_hours", "used_byte_hours", "idle_byte_hours")
    more = ["allocated_gpu_hours", "used_gpu_hours", "idle_gpu_hours", "utilization_ratio"] * (usage.by in _NOTHING)
    more += ["user", "account", "namespace", "peak_bytes", "gpu_total_bytes"] * (usage.by == "job")
    span = [moment.isoformat(timespec="seconds") for moment in (usage.since, usage.until)]
    # Text is always quoted, since spreadsheets in many countries also split at a semicolon.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow([usage.by, *figures, "since", "until", "simulated", *more])
    for line in usage.usage:
        first, last = ([_cell(getattr(line, name)) for name in names] for names in (figures, more))
        writer.writerow([_cell(line.name or ""), *first, *span, str(usage.simulated).lower(), *last])


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
