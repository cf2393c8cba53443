"""gpuroom status"""

import click

from gpuroom.backends.snapshot import Lookout
from gpuroom.commands.options import config_option, json_option, url_option
from gpuroom.config.loading import load_config
from gpuroom.terminal.console import print_lines
from gpuroom.terminal.messages import print_json, print_stderr
from gpuroom.terminal.status_view import status_lines


@click.command("status")
@click.option("--node", metavar="NAME", help="Only this node.")
@json_option
@url_option
@config_option
def command(node: str | None, as_json: bool, url: str | None, config_file: str | None) -> None:
    """Show each GPU's memory, its room, and who holds what."""
    lookout = Lookout(load_config(config_file, url=url), node)
    try:
        snapshot = lookout.take()
    finally:
        lookout.close()
    if snapshot.note:
        print_stderr(snapshot.note)
    if as_json:
        print_json(snapshot)
    elif snapshot.nodes or snapshot.gpus:
        print_lines(status_lines(snapshot))
    else:
        click.echo("No GPU has been reported yet. To add a node, run `gpuroom invite NAME --url URL` on the server.")
