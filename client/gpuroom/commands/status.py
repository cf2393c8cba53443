"""gpuroom status"""

from contextlib import closing

import click

from gpuroom.backends.chooser import BackendChooser
from gpuroom.backends.snapshot import take_snapshot
from gpuroom.commands.options import config_option, json_option, url_option
from gpuroom.config.loading import load_config
from gpuroom.terminal.console import console, print_lines
from gpuroom.terminal.messages import print_json
from gpuroom.terminal.status_view import status_lines

_HOW_TO_ADD = "To add a node, run `gpuroom invite NAME --url URL` on the server."


@click.command("status")
@click.option("--node", metavar="NAME", help="Only this node.")
@json_option
@url_option
@config_option
def command(node: str | None, as_json: bool, url: str | None, config_file: str | None) -> None:
    """Show each GPU's memory, its room, and its processes and claims."""
    with closing(BackendChooser(load_config(config_file, url=url))) as chooser:
        snapshot = take_snapshot(chooser, node)
    if as_json:
        print_json(snapshot)
    elif snapshot.nodes or snapshot.gpus:
        print_lines(status_lines(snapshot, console().width))
        if chooser.server_error and chooser.server_error.code == "unknown_node":
            click.echo(f"\nThis node does not report to the server. {_HOW_TO_ADD}")
    else:
        click.echo(f"No GPU has been reported yet. {_HOW_TO_ADD}")
