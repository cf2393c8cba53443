"""gpuroom forget"""

import click

from gpuroom.config.loading import load_config
from gpuroom.connection import Connection
from gpuroom.messages import say
from gpuroom.options import config_option, url_option


@click.command("forget")
@click.argument("node")
@url_option
@config_option
def command(node: str, url: str | None, config_file: str | None) -> None:
    """Remove a node that is gone for good, and end its alerts."""
    Connection(load_config(config_file, url=url)).call("DELETE", "nodes", type(None), query={"node": node})
    say(f"Forgot {node}. Its history stays until retention removes it.")
