"""gpuroom drain"""

import click

from gpuroom.backends.api_client import ApiClient
from gpuroom.commands.options import NAME, config_option, url_option
from gpuroom.config.loading import load_config, node_name
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.text import printable
from gpuroom_core.wire import api


@click.command("drain")
@click.argument("node", type=NAME, required=False)
@click.option("--gpu", type=NAME, metavar="INDEX", help="Only this GPU, by index or UUID.")
@click.option("--reason", default="", help="Shown to users whose requests are refused.")
@click.option("--release", is_flag=True, help="Also make the agent close the driver, so that a GPU can be reset.")
@click.option("--undo", is_flag=True, help="Allow new jobs again, and let the agent reopen the driver.")
@url_option
@config_option
def command(
    node: str | None, gpu: str | None, reason: str, release: bool, undo: bool, url: str | None, config_file: str | None
) -> None:
    """Send no new jobs to a NODE (by default this one) or a GPU.

    Running jobs continue.
    """
    config = load_config(config_file, url=url)
    request = api.DrainRequest(node or node_name(config), gpu, not undo, printable(reason), release)
    ApiClient(config).call("POST", "drains", api.NodeView, body=request)
    what = f"{request.node} GPU {gpu}" if gpu else request.node
    released = " Its agent lets go of the driver, for all its GPUs, within 10 s." if release else ""
    print_stderr(f"{what} takes new jobs again." if undo else f"{what} is drained.{released} Add --undo to end that.")
