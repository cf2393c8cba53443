"""gpuroom usage"""

import csv
import sys

import click
from rich.table import Column, Table
from rich.text import Text

from gpuroom.backends.api_client import ApiClient
from gpuroom.commands.options import config_option, json_option, url_option
from gpuroom.config.loading import load_config
from gpuroom.terminal.console import console
from gpuroom.terminal.messages import print_json
from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.units import GIB
from gpuroom_core.wire import api

_FORMULA_STARTS = ("=", "+", "-", "@")


@click.command("usage")
@click.option("--since", default="7d", metavar="TIME", help="The start: how long ago, or a date or time. [default: 7d]")
@click.option("--until", metavar="TIME", help="The end, in the same format. [default: now]")
@click.option("--by", type=click.Choice(["user", "node"]), default="user", help="[default: user]")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@url_option
@config_option
def command(
    since: str,
    until: str | None,
    by: str,
    as_json: bool,
    as_csv: bool,
    url: str | None,
    config_file: str | None,
) -> None:
    """Add up GPU-hours, and memory held, used and idle.

    Every hour that overlaps the period is counted in full. A time without an offset is in UTC.
    """
    if as_json and as_csv:
        raise GpuroomError("Only one format can be printed. Choose csv or json.")
    usage = _fetch(ApiClient(load_config(config_file, url=url), timeout_s=60), by, since, until)
    (print_json if as_json else _print_csv if as_csv else _print_table)(usage)


def _fetch(client: ApiClient, by: str, since: str, until: str | None) -> api.Usage:
    query = {"by": by, "since": since, "until": until, "limit": 10_000}
    usage = client.call("GET", "usage", api.Usage, query=query)
    query |= {"since": usage.since.isoformat(), "until": usage.until.isoformat()}  # so that all pages cover one period
    while usage.next_offset is not None:
        page = client.call("GET", "usage", api.Usage, query=query | {"offset": usage.next_offset})
        usage.usage += page.usage
        usage.next_offset = page.next_offset
    return usage


def _print_table(usage: api.Usage) -> None:
    span = f"from {usage.since.astimezone():%Y-%m-%d %H:%M} to {usage.until.astimezone():%Y-%m-%d %H:%M %Z}"
    label = "[simulated] " if usage.simulated else ""
    if not usage.usage:
        click.echo(f"{label}No process held GPU memory {span}.")
        return
    headings = ("GPU-hours", "Held GiB-h", "Used GiB-h", "Idle GiB-h", "Idle")
    table = Table(
        Column(usage.by.title(), overflow="fold"),
        *(Column(heading, justify="right", no_wrap=True) for heading in headings),
        box=None,
        pad_edge=False,
    )
    for line in usage.usage:
        table.add_row(Text(printable(line.name or "(unknown)")), *_figures([line]))
    table.add_row("Total", *_figures(usage.usage), style="bold")
    click.echo(f"{label}Usage {span}\n")
    console().print(table)


def _figures(lines: list[api.UsageLine]) -> list[str]:
    held = _total_gib([line.held_byte_hours for line in lines])
    used = _total_gib([line.used_byte_hours for line in lines])
    idle = _total_gib([line.idle_byte_hours for line in lines])
    amounts = (sum(line.gpu_hours for line in lines), held, used, idle)
    share = f"{idle / held:.0%}" if held and idle is not None else "-"
    return [*("-" if amount is None else f"{amount:,.1f}" for amount in amounts), share]


def _total_gib(sizes: list[int | None]) -> float | None:
    known = [size for size in sizes if size is not None]
    return sum(known) / GIB if known else None


def _print_csv(usage: api.Usage) -> None:
    figures = ("gpu_hours", "held_byte_hours", "used_byte_hours", "idle_byte_hours")
    span = [moment.isoformat(timespec="seconds") for moment in (usage.since, usage.until)]
    # Text is always quoted, since spreadsheets in many countries also split at a semicolon.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow([usage.by, *figures, "since", "until", "simulated"])
    for line in usage.usage:
        numbers = [getattr(line, name) for name in figures]
        writer.writerow([_text_cell(line.name or ""), *numbers, *span, str(usage.simulated).lower()])


def _text_cell(name: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(_FORMULA_STARTS) else name
