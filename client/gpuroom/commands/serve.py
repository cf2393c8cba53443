"""gpuroom serve"""

from typing import Any

import click

from gpuroom.commands.options import server_options
from gpuroom.config.loading import load_config
from gpuroom.terminal.messages import start_logging


@click.command("serve")
@server_options
def command(config_file: str | None, data: str | None, **flags: Any) -> None:
    """Start only the server. Agents report to it."""
    from gpuroom.admin.hosting import open_service, serve
    from gpuroom.config.server import build_settings
    from gpuroom_service.server import listen

    start_logging()
    settings = build_settings(load_config(config_file, data=data), **flags)
    listener = listen(settings)
    with open_service(settings) as service:
        serve(service, listener)
