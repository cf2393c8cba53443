"""gpuroom alerts"""

import sys
from typing import get_args

import click

from gpuroom.backends.api_client import ApiClient
from gpuroom.backends.firing_alerts import find_alert, only_alert_of
from gpuroom.commands.options import DURATION, NAME, config_option, inherited, json_option, url_option
from gpuroom.config.loading import load_config
from gpuroom.terminal.alerts_view import alert_lines, describe_failure, history_lines
from gpuroom.terminal.console import print_lines, print_table
from gpuroom.terminal.messages import print_json, print_stderr
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.errors import GpuroomError, unknown_node
from gpuroom_core.text import printable
from gpuroom_core.times import including_the_day
from gpuroom_core.wire import alert_api, api
from gpuroom_core.wire.compatibility import ALERT_HISTORY
from gpuroom_core.wire.values import Kind

_MAX_PAST_ALERTS = 200
_MAX_PAST_ALERTS_AS_JSON = 10_000
_MAX_FAILURES_SHOWN = 3


@click.group("alerts", invoke_without_command=True)
@click.option("--node", metavar="NAME", help="Only this node.")
@click.option("--user", type=NAME, help="Only the alerts that affect this user.")
@click.option("--kind", type=click.Choice([kind for kind in get_args(Kind) if kind != "test"]), help="Only this kind.")
@click.option("--since", metavar="TIME", help="List past alerts too, from how long ago (7d), or from a date or time.")
@click.option("--until", metavar="TIME", help="With --since: the end. A date includes that day. [default: now]")
@json_option
@url_option
@config_option
@click.pass_context
def command(
    context: click.Context,
    /,
    since: str | None,
    until: str | None,
    as_json: bool,
    url: str | None,
    config_file: str | None,
    **filters: str | None,
) -> None:
    """List the alerts that are firing, or past alerts with what was sent to whom."""
    if context.invoked_subcommand:
        return
    if until and not since:
        raise click.UsageError("--until needs --since, as in `--since 2026-11-01 --until 2026-11-30`.")
    client = ApiClient(load_config(config_file, url=url))
    if since:
        _print_history(
            client, {"since": since, "until": until and including_the_day(until), **filters}, as_json=as_json
        )
    else:
        _print_firing(client, as_json=as_json, **filters)
    if not as_json and ALERT_HISTORY in client.features():
        for failure in client.call("GET", "alerts/delivery", alert_api.Delivery).failures[:_MAX_FAILURES_SHOWN]:
            print_stderr(f"warning: {describe_failure(failure)}")


def _print_firing(client: ApiClient, node: str | None, user: str | None, kind: str | None, *, as_json: bool) -> None:
    firing = client.pages("alerts", alert_api.Alerts, {"node": node})
    alerts = [each for each in firing if kind in (None, each.kind) and user in (None, each.user, *each.users)]
    if as_json:
        print_json(alert_api.Alerts(alerts))
    elif alerts:
        print_lines(alert_lines(alerts, with_actions=True))
    elif node and not any(client.pages("nodes", api.Nodes, {"node": node})):
        raise unknown_node(node)
    elif kind == "job_died":
        click.echo("A death is never listed as firing. Add --since 1d to see those of the last day.")
    else:
        narrowed = f"{f' of the kind {kind}' if kind else ''}{f' about a job of {user}' if user else ''}"
        click.echo(f"No alert{narrowed} is firing.")


def _print_history(client: ApiClient, query: dict[str, str | None], *, as_json: bool) -> None:
    _require_new_server(client, "keep past alerts")
    limit = _MAX_PAST_ALERTS_AS_JSON if as_json else _MAX_PAST_ALERTS
    history = client.call("GET", "alerts/history", alert_api.AlertHistory, query={**query, "limit": limit})
    if as_json:
        print_json(history)
    else:
        print_lines(history_lines(history))
    if history.next_offset:
        print_stderr(f"These are the newest {limit}. Find the others with --until, --node, --user or --kind.")


@command.command("snooze")
@click.argument("alert_id", metavar="[ID]", required=False)
@click.option("--for", "duration_s", type=DURATION, default="2h", show_default=True)
@click.option("--undo", is_flag=True, help="End the snooze now.")
@url_option
@config_option
def snooze(alert_id: str | None, duration_s: float, undo: bool, url: str | None, config_file: str | None) -> None:
    """Stop your messages about an alert on your own job, for a limited time.

    Other users on the GPU are still told, and so are you if the alert becomes more severe or ends. The ID can be left
    out if only one alert is about your jobs.
    """
    client = ApiClient(load_config(inherited("config_file", config_file), url=inherited("url", url)))
    _require_new_server(client, "snooze an alert")
    users = [*client.call("GET", "viewer", alert_api.Viewer).users, my_name() or "an unknown user"]
    alert = find_alert(client, alert_id) if alert_id is not None else only_alert_of(client, users, snoozed=undo)
    user = next((user for user in users if user in alert.users), users[0])
    route = f"alerts/{alert.id}/snooze"
    if undo:
        client.call("DELETE", route, type(None), query={"user": user})
        click.echo(f"You get the messages about this {printable(alert.kind)} alert again.")
        return
    silence = client.call("POST", route, alert_api.Silence, body=alert_api.SnoozeRequest(f"{duration_s:.3f}s", user))
    print_lines(alert_lines([alert], with_actions=False))
    click.echo(f"Snoozed for {printable(user)} until {silence.expires_at.astimezone():%Y-%m-%d %H:%M}.")


def _require_new_server(client: ApiClient, ability: str) -> None:
    if ALERT_HISTORY not in client.features():
        raise GpuroomError(f"The server is too old to {ability}. Upgrade it.")


@command.command("test")
@click.option("--user", metavar="NAME", help="The user to notify, on routes that send to job owners.")
@url_option
@config_option
def test(user: str | None, url: str | None, config_file: str | None) -> None:
    """Send a test message on every route of the server."""
    config = load_config(inherited("config_file", config_file), url=inherited("url", url))
    routes = (
        ApiClient(config, timeout_s=60).call("POST", "alerts/test", alert_api.RouteTests, query={"user": user}).routes
    )
    if not routes:
        raise GpuroomError(
            "The server has no alert route. Start it with --webhook URL, or add [[routes]] to its config."
        )
    results = ("delivered" if r.delivered else f"{'skipped' if r.skipped else 'failed'}: {r.error}" for r in routes)
    print_table(("Route", "Result"), zip((route.route for route in routes), results, strict=True))
    tried = [route for route in routes if not route.skipped]
    sys.exit(0 if tried and all(route.delivered for route in tried) else 1)
