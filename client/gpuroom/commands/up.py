"""gpuroom up"""

from typing import Any

import click

from gpuroom.commands.options import managed_option, node_option, server_options
from gpuroom.config.loading import load_config
from gpuroom.terminal.messages import start_logging
from gpuroom_core.errors import GpuroomError


@click.command("up")
@server_options
@node_option
@managed_option
def command(config_file: str | None, data: str | None, node: str | None, managed: bool, **flags: Any) -> None:
    """Start the server and this machine's agent. No setup is needed."""
    from gpuroom.admin.hosting import open_service, serve
    from gpuroom.config.agent import build_agent_settings
    from gpuroom.config.server import build_settings
    from gpuroom_agent.daemon import Agent
    from gpuroom_service.server import listen

    start_logging()
    config = load_config(config_file, data=data, node=node)
    settings, agent_settings = build_settings(config, **flags), build_agent_settings(config, managed=managed)
    listener = listen(settings)
    with open_service(settings) as service:
        if service.is_simulated():
            raise GpuroomError(f"{service.database.name} holds simulated data. Choose another folder with --data.")
        serve(service, listener, Agent(agent_settings, service.receive, send_run=service.receive_run).run)
