"""gpuroom forget"""

import click

from gpuroom.backends.api_client import ApiClient
from gpuroom.commands.options import config_option, url_option
from gpuroom.config.loading import load_config
from gpuroom.terminal.messages import print_stderr


@click.command("forget")
@click.argument("node")
@url_option
@config_option
def command(node: str, url: str | None, config_file: str | None) -> None:
    """Remove a node that is permanently offline, and end its alerts."""
    ApiClient(load_config(config_file, url=url)).call("DELETE", "nodes", type(None), query={"node": node})
    print_stderr(f"Forgot {node}. Its history stays until retention removes it.")
