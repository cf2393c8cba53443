"""gpuroom demo"""

import click

from gpuroom.commands.options import access_option, host_option, port_option
from gpuroom.terminal.messages import start_logging


@click.command("demo")
@host_option
@port_option
@access_option
def command(host: str | None, port: int | None, access: str | None) -> None:
    """Serve a simulated cluster that replays five real OOM cases.

    It needs no GPU, reads no config file and deletes its data when it stops.
    """
    from gpuroom.admin.demo import run_demo

    start_logging()
    run_demo(host=host, port=port, access=access)
