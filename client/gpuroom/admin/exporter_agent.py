"""`gpuroom agent --from URL`"""

import logging
import threading

from msgspec import structs

from gpuroom.backends.api_client import ApiClient
from gpuroom.config.loading import checked_name
from gpuroom.config.logins import exporter_login
from gpuroom_agent.clock import boot_epoch_s, uptime_s
from gpuroom_agent.daemon import Agent, AgentSettings
from gpuroom_agent.sources.exporters.endpoint import Endpoint
from gpuroom_agent.sources.exporters.first_page import await_node_name
from gpuroom_agent.sources.exporters.page import HostPage
from gpuroom_agent.sources.exporters.scraper import Scraper
from gpuroom_agent.sources.exporters.source import ExporterSource
from gpuroom_core.wire.report import Batch, Receipt

log = logging.getLogger(__name__)

_DCGM_EXPORTER_PORT = 9400


def run_exporter_agent(
    url: str, node: str | None, settings: AgentSettings, client: ApiClient, stop: threading.Event
) -> None:
    """`node` is only the flag, because the config's `node` and GPUROOM_NODE name this machine."""
    endpoint, started_at = Endpoint(url, exporter_login(), _DCGM_EXPORTER_PORT, "/metrics"), boot_epoch_s()
    source = ExporterSource(Scraper(endpoint), node, lambda: started_at + uptime_s())
    if (name := await_node_name(source, node, endpoint.host, stop)) is None:
        return
    host = source.latest if isinstance(source.latest, HostPage) else None
    settings = structs.replace(
        settings, node=checked_name(name, "node"), is_this_machine=False, simulated=bool(host and host.simulated)
    )
    agent = Agent(settings, lambda batch: _send(client, batch), source)
    log.info("Reading %s, and reporting to %s as '%s'.", endpoint.url, client.url, name)
    if host and not settings.managed and any(gpu.jobs for gpu in host.gpus.values()):
        log.warning("The labels name pods or Slurm jobs. Add --managed, so that gpuroom sends no other job there.")
    agent.run(stop)


def _send(client: ApiClient, batch: Batch) -> Receipt:
    """The server of 512f7a3 would give an AMD card to any job, unless the node is managed. It lists no features."""
    for reading in (report.reading for report in batch.reports if report.reading):
        if any(gpu.device.vendor for gpu in reading.gpus) and not client.features():
            reading.managed = True
    return client.call("POST", "reports", Receipt, body=batch)
