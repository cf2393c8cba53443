"""gpuroom alerts"""

import sys

import click

from gpuroom.backends.api_client import ApiClient
from gpuroom.commands.options import config_option, inherited, json_option, url_option
from gpuroom.config.loading import load_config
from gpuroom.terminal.alerts_view import alert_lines
from gpuroom.terminal.console import print_lines, print_table
from gpuroom.terminal.messages import print_json
from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire import alert_api


@click.group("alerts", invoke_without_command=True)
@click.option("--node", metavar="NAME", help="Only this node.")
@json_option
@url_option
@config_option
@click.pass_context
def command(context: click.Context, node: str | None, as_json: bool, url: str | None, config_file: str | None) -> None:
    """List the alerts that are firing, or test their delivery."""
    if context.invoked_subcommand:
        return
    alerts = list(ApiClient(load_config(config_file, url=url)).pages("alerts", alert_api.Alerts, {"node": node}))
    if as_json:
        print_json(alert_api.Alerts(alerts))
    elif alerts:
        print_lines(alert_lines(alerts, with_actions=True))
    else:
        click.echo("No alert is firing.")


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
    print_table(
        ("Route", "Result"),
        ((route.route, f"failed: {route.error}" if route.error else "delivered") for route in routes),
    )
    sys.exit(0 if all(route.delivered for route in routes) else 1)
