"""Choose one host of an exporter's page, and keep to it."""

from gpuroom_agent.sources.exporters.page import HostPage, Page
from gpuroom_core.text import some_of
from gpuroom_core.wire.faults import Fault


class HostChoice:
    def __init__(self, url: str, node: str | None) -> None:
        """`node` chooses among several hosts. If the page has only one, `node` is just another name for it."""
        self.host: str | None = None
        self._url, self._node, self._uuids = url, node, set[str]()

    def choose(self, page: Page) -> HostPage | Fault:
        if self.host is None:
            name = next(iter(page)) if len(page) == 1 else self._node
            if name not in page:
                return Fault("exporter_several_hosts", (self._url, _some_hosts(page)))
        elif (name := self.host) not in page:
            # The label can change when the exporter restarts. Other GPUs mean a load balancer before several nodes.
            name = next((name for name, host in page.items() if not self._uuids.isdisjoint(host.gpus)), None)
        if name is None:
            return Fault("exporter_other_host", (self._url, _some_hosts(page)))
        self.host, self._uuids = name, set(page[name].gpus)
        return page[name]


def _some_hosts(page: Page) -> str:
    return some_of([name[:64] or "one with no name" for name in sorted(page)], 4)
