"""gpuroom usage"""

import contextlib
from collections.abc import Sized
from datetime import date, datetime, timedelta
from typing import get_args

import click
from click.core import ParameterSource
from dateutil.parser import parse as parse_date

from gpuroom.backends.api_client import ApiClient
from gpuroom.commands.options import NAME, config_option, json_option, url_option
from gpuroom.config.loading import load_config
from gpuroom.terminal.messages import print_json
from gpuroom.terminal.usage_report_view import print_usage_report
from gpuroom.terminal.usage_view import print_usage_csv, print_usage_table
from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.times import including_the_day
from gpuroom_core.wire import api
from gpuroom_core.wire.compatibility import JOB_USAGE
from gpuroom_core.wire.job_report import UsageReport

_REPORT_GROUPINGS = ("user", "account", "namespace")


@click.command("usage")
@click.option("--since", default="7d", metavar="TIME", help="The start: how long ago, or a date or time. [default: 7d]")
@click.option("--until", metavar="TIME", help="The end, in the same format. A date includes that day. [default: now]")
@click.option(
    "--month",
    is_flag=False,
    flag_value="this",
    metavar="[MONTH]",
    help="Write a report for each group, on this month, on `last`, or on a month such as 2026-11.",
)
@click.option(
    "--by", type=click.Choice(get_args(api.UsageBy), case_sensitive=False), default="user", help="[default: user]"
)
@click.option("--user", type=NAME, help="Only this user.")
@click.option("--account", type=NAME, help="Only this Slurm account.")
@click.option("--namespace", type=NAME, help="Only this namespace.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@url_option
@config_option
def command(
    since: str,
    until: str | None,
    month: str | None,
    by: str,
    as_json: bool,
    as_csv: bool,
    url: str | None,
    config_file: str | None,
    **filters: str | None,
) -> None:
    """Add up GPU-hours, and memory held, used and idle.

    Every hour that overlaps the period is counted in full. Months, and times without an offset, are in UTC. Accounts,
    namespaces and jobs are those of Slurm and Kubernetes.
    """
    if as_json and as_csv:
        raise GpuroomError("Only one format can be printed. Choose csv or json.")
    source_of = click.get_current_context().get_parameter_source
    if month is not None and (until or source_of("since") != ParameterSource.DEFAULT):
        raise click.UsageError("--month sets the period, so leave out --since and --until.")
    client = ApiClient(load_config(config_file, url=url), timeout_s=120)
    if month is not None:
        since, until = month_span(month, client.call("GET", "server", api.Server).time.date())
    elif until:
        until = including_the_day(until)
    query: dict[str, object] = {"by": by, "since": since, "until": until, **filters}
    is_new = month is not None or by not in ("user", "node") or any(filters.values())
    if is_new and JOB_USAGE not in client.features():
        raise GpuroomError("The server is too old to count by account, namespace, job or month. Upgrade it.")
    if month is not None and by in _REPORT_GROUPINGS:
        if source_of("by") == ParameterSource.DEFAULT:
            query["by"] = next((name for name, value in filters.items() if value), None)
        report = client.call("GET", "usage/report", UsageReport, query=query)
        if not as_csv:
            _refuse_if_nothing_matches(report.groups, filters, for_program=as_json)
            (print_json if as_json else print_usage_report)(report)
            return
        query["by"] = report.by
    usage = _fetch_lines(client, query)
    _refuse_if_nothing_matches(usage.usage, filters, for_program=as_json or as_csv)
    (print_json if as_json else print_usage_csv if as_csv else print_usage_table)(usage)


def _refuse_if_nothing_matches(found: Sized, filters: dict[str, str | None], *, for_program: bool) -> None:
    """A program gets its empty list."""
    if not (found or for_program) and (given := [f"--{name} {value}" for name, value in filters.items() if value]):
        raise GpuroomError(f"Nothing in that period matches {' '.join(given)}. Check the name, the period and --by.")


def month_span(text: str, today: date) -> tuple[str, str | None]:
    """The current month has no end yet."""
    this = today.replace(day=1)
    first = {"this": this, "last": (this - timedelta(days=1)).replace(day=1)}.get(text.lower()) or _parse_month(
        text, this
    )
    if first > this:
        raise GpuroomError(f"The month {first:%Y-%m} has not begun. Write an earlier one, or `last`.")
    return first.isoformat(), None if first == this else (first + timedelta(days=31)).replace(day=1).isoformat()


def _parse_month(text: str, this: date) -> date:
    """A month without a year is the latest one of that name."""
    # A part that the text leaves out comes from the default, so two defaults show which parts it has.
    with contextlib.suppress(ValueError, OverflowError):
        one, other = (parse_date(text, default=datetime(2000 + at, at, at)) for at in (1, 2))
        if one.month == other.month and one.day != other.day:
            return date(one.year if one.year == other.year else this.year - (one.month > this.month), one.month, 1)
    raise GpuroomError(f"'{printable(text, 40)}' is not a month. Write it like 2026-11, november or last.")


def _fetch_lines(client: ApiClient, query: dict[str, object]) -> api.Usage:
    query = query | {"limit": 10_000}
    usage = client.call("GET", "usage", api.Usage, query=query)
    query |= {"since": usage.since.isoformat(), "until": usage.until.isoformat()}  # so that all pages cover one period
    while usage.next_offset is not None:
        page = client.call("GET", "usage", api.Usage, query=query | {"offset": usage.next_offset})
        usage.usage += page.usage
        usage.next_offset = page.next_offset
    return usage
