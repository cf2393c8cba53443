"""`gpuroom analyze`: apply the alert rules to an `nvidia-smi` log or a Prometheus's history, without a server."""

import io
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, TextIO

import click
import msgspec
from rich.console import Console
from rich.progress import wrap_file

from gpuroom.commands.options import BYTES, DURATION, Parsed, config_option, json_option
from gpuroom.config.loading import load_config
from gpuroom.config.thresholds import build_policy
from gpuroom.terminal.analysis_view import print_analysis
from gpuroom_agent.analysis.analyze import analyze_log
from gpuroom_agent.sources.logs.sample import DateOrder, LogOptions
from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.units import DAY_S, MIB, parse_duration_s
from gpuroom_core.wire.report import MAX_GPUS

_PROGRESS_BAR_MIN_BYTES = 4 * MIB


def _parse_interval_s(text: str) -> float:
    # A bare number is seconds, as in `nvidia-smi -l 5`.
    interval_s = parse_duration_s(f"{text}s" if re.fullmatch(r"[0-9.]+", text) else text)
    if not 0.001 <= interval_s <= DAY_S:
        raise GpuroomError("The interval must be from 1ms to 1d.")
    return interval_s


@click.command("analyze")
@click.argument("log", metavar="LOG", required=False, type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option("--columns", metavar="NAMES", help="For a log with no header: its columns, as given to --query-gpu.")
@click.option("--interval", type=Parsed("duration", _parse_interval_s), help="The time between samples, such as 1s.")
@click.option("--total", type=BYTES, help="Each GPU's memory, such as 24G.")
@click.option("--gpus", type=click.IntRange(1, MAX_GPUS), help="The number of GPUs, if the rows do not name their GPU.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="How to read dates such as 01/02/2026.")
@click.option("--encoding", default="utf-8-sig", metavar="NAME", help="The log's text encoding. [default: UTF-8]")
@click.option("--prometheus", metavar="URL", help="In place of a log, read the history of a cluster's GPU exporters.")
@click.option("--since", metavar="TIME", help="With --prometheus: how long ago, or a date or time. [default: 30d]")
@click.option("--until", metavar="TIME", help="With --prometheus: the end. A date includes that day. [default: now]")
@click.option("--step", type=DURATION, help="With --prometheus: a longer step is faster. [default: 1m to 5m]")
@json_option
@config_option
def command(
    log: str | None,
    columns: str | None,
    interval: float | None,
    total: int | None,
    gpus: int | None,
    date_order: DateOrder | None,
    encoding: str,
    prometheus: str | None,
    since: str | None,
    until: str | None,
    step: float | None,
    as_json: bool,
    config_file: str | None,
) -> None:
    """Find leaks and near-OOM periods in a log or in Prometheus.

    LOG contains the output of `nvidia-smi` in a loop: the CSV of --query-gpu or --query-compute-apps, dmon, pmon, the
    report of -q, or the plain table. Use - for standard input. The log is checked with the same alert rules as a live
    GPU. No server is needed.

    With --prometheus in place of LOG, it reports on all GPUs that dcgm-exporter or AMD's exporter has recorded there,
    and also finds idle holders and oversized cards. A login comes from GPUROOM_PROMETHEUS_TOKEN, or from
    GPUROOM_PROMETHEUS_USER and GPUROOM_PROMETHEUS_PASSWORD.
    """
    if prometheus is not None:
        if log or columns or interval or total or gpus or date_order:
            raise click.UsageError("--prometheus takes no log, and none of the options that describe one.")
        from gpuroom.admin.fleet_report import report_on_fleet  # A log does not need its slow imports.

        policy = build_policy(load_config(config_file).alerts)
        report_on_fleet(prometheus, since or "30d", until, step, policy, as_json=as_json)
        return
    if log is None:
        raise click.UsageError("Missing argument 'LOG'. Give a log, or --prometheus URL.")
    if since or until or step is not None:
        raise click.UsageError("--since, --until and --step work only with --prometheus.")
    options = LogOptions(tuple(columns.split(",")) if columns else None, interval, total, gpus, date_order)
    policy = build_policy(load_config(config_file).alerts)
    try:
        with _open_log(log, encoding) as file:
            analysis = analyze_log(file, options, policy)
    except OSError as error:
        raise GpuroomError(f"Cannot read {printable(log)}: {error.strerror or error}.") from None
    except UnicodeError:
        raise GpuroomError(f"The log is not in the encoding '{printable(encoding)}'. Check --encoding.") from None
    if as_json:
        click.echo(msgspec.json.encode(analysis))
    else:
        print_analysis(analysis, sys.stdout)


@contextmanager
def _open_log(path: str, encoding: str) -> Iterator[TextIO]:
    with ExitStack() as stack:
        file: BinaryIO = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        if not file.seekable():
            # Rows that are out of order need a second pass.
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        size_bytes = file.seek(0, io.SEEK_END)
        file.seek(0)
        if size_bytes > _PROGRESS_BAR_MIN_BYTES and sys.stderr.isatty():
            file = stack.enter_context(wrap_file(file, size_bytes, console=Console(stderr=True), transient=True))
        try:
            text = io.TextIOWrapper(file, encoding, errors="replace")
        except LookupError:
            raise GpuroomError(f"'{printable(encoding)}' is no text encoding. Try utf-8, utf-16 or cp1252.") from None
        yield text
