"""gpuroom agent"""

import logging
import signal
import threading

import click

from gpuroom.backends.api_client import connect_as_agent
from gpuroom.backends.unsent_outcomes import send_ended_run
from gpuroom.commands.options import config_option, data_option, managed_option, node_option, url_option
from gpuroom.config.agent import build_agent_settings
from gpuroom.config.loading import load_config
from gpuroom.terminal.messages import start_logging
from gpuroom_agent.daemon import Agent
from gpuroom_core.wire.report import Receipt


@click.command("agent")
@url_option
@click.option(
    "--from",
    "exporter_url",
    metavar="URL",
    help="Read this dcgm-exporter or AMD device-metrics-exporter in place of the driver. Its labels name the node.",
)
@node_option
@data_option
@managed_option
@config_option
def command(
    url: str | None,
    exporter_url: str | None,
    node: str | None,
    data: str | None,
    managed: bool,
    config_file: str | None,
) -> None:
    """Monitor this machine's GPUs and report to a server.

    The token comes from GPUROOM_AGENT_TOKEN. No token is needed if the agent runs on the same machine and under the
    same account as the server.

    With --from, the agent can run on any machine that reaches the exporter. It then sees no processes and no short
    peaks.
    """
    start_logging()
    config = load_config(config_file, url=url, node=node, data=data)
    client = connect_as_agent(config)
    settings = build_agent_settings(config, managed=managed)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # Set the event from a new thread, because the handler may interrupt a `stop.wait` that holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    if exporter_url is not None:
        from gpuroom.admin.exporter_agent import run_exporter_agent  # The plain agent must stay small.

        run_exporter_agent(exporter_url, node, settings, client, stop)
        return
    agent = Agent(
        settings,
        lambda batch: client.call("POST", "reports", Receipt, body=batch),
        send_run=lambda run: send_ended_run(client, run),
    )
    logging.getLogger(__name__).info("Reporting to %s as '%s'.", client.url, settings.node)
    agent.run(stop)
