"""Wait for an exporter's first answer, which names the node."""

import logging
import threading

from gpuroom_agent.sources.exporters.labels import names_container
from gpuroom_agent.sources.exporters.page import HostPage
from gpuroom_agent.sources.exporters.source import ExporterSource
from gpuroom_core.addresses import is_loopback
from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire.faults import Fault

log = logging.getLogger(__name__)

# An exporter can start later than the agent. The other faults are mistakes in the command.
_PASSING_FAULTS = ("exporter_down", "exporter_empty", "exporter_frozen")


def await_node_name(source: ExporterSource, node: str | None, url_host: str, stop: threading.Event) -> str | None:
    """Returns None if `stop` is set first."""
    logged = None
    while not stop.is_set():
        source.read(0.5)
        latest = source.latest
        if isinstance(latest, Fault) and latest.code not in _PASSING_FAULTS:
            raise GpuroomError(f"Cannot read the GPUs: {latest.sentence}.")
        if latest is not None and node:
            return node
        if isinstance(latest, HostPage):
            return _name_from_labels(source.choice.host, url_host)
        if latest not in (None, logged):
            logged = latest
            log.warning("Cannot read the GPUs: %s. The agent keeps trying.", latest and latest.sentence)
    return None


def _name_from_labels(host: str | None, url_host: str) -> str:
    if not host and is_loopback(url_host):
        raise GpuroomError("The exporter's labels name no host. Give the node's name with --node.")
    if host and names_container(host):
        log.warning("'%s' seems to name the exporter's pod or container. Give the node's name with --node.", host)
    return host or url_host
