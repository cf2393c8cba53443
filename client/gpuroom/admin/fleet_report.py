"""`gpuroom analyze --prometheus URL`"""

import re
import sys
import time
from contextlib import closing

import click
import msgspec
from rich.console import Console
from rich.progress import Progress

from gpuroom.config.logins import prometheus_login
from gpuroom.terminal.fleet_view import print_fleet_report
from gpuroom_agent.analysis.fleet.analyze_fleet import analyze_fleet
from gpuroom_agent.sources.exporters.endpoint import Endpoint
from gpuroom_agent.sources.prometheus.api import PrometheusApi
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.errors import GpuroomError
from gpuroom_core.times import including_the_day, parse_time
from gpuroom_core.units import HOUR_S

_PROMETHEUS_PORT = 9090
# People copy the address from Prometheus's own page, or from its manual.
_PAGE_OR_API = re.compile(r"/(graph|query|api/v1(/query|/query_range)?)/?(\?.*)?$")


def report_on_fleet(
    url: str, since: str, until: str | None, step_s: float | None, policy: AlertPolicy, *, as_json: bool
) -> None:
    now = time.time()
    start, end = max(0.0, parse_time(since, now)), min(now, parse_time(including_the_day(until), now)) if until else now
    if start >= end:
        raise GpuroomError("--since must be in the past, and before --until.")
    if step_s is not None and not 0 < step_s <= HOUR_S:
        raise GpuroomError("--step must be from 1m to 1h.")
    progress = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with closing(Endpoint(_PAGE_OR_API.sub("", url), prometheus_login(), _PROMETHEUS_PORT)) as endpoint, progress:
        bar = progress.add_task("Reading Prometheus", total=1)
        report = analyze_fleet(
            PrometheusApi(endpoint), start, end, step_s, policy, lambda done: progress.update(bar, completed=done)
        )
    if as_json:
        click.echo(msgspec.json.encode(report))
    else:
        print_fleet_report(report)
