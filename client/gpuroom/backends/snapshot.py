"""The cluster as `status` and `top` show it: from the server or, without one, from this machine's driver."""

from msgspec import Struct

from gpuroom.backends.api_client import ApiClient, is_outage, no_source, serverless_note
from gpuroom.backends.claim_files import ClaimFiles
from gpuroom.backends.local_node import LocalNode
from gpuroom.config.loading import node_name
from gpuroom.config.schema import ConfigFile
from gpuroom.config.thresholds import build_policy
from gpuroom_core.alerts.engine import evaluate_alerts
from gpuroom_core.alerts.finding import Alert, RuleInput
from gpuroom_core.errors import GpuroomError
from gpuroom_core.placement.room import node_capacity
from gpuroom_core.views import alert_view, claim_view, gpu_view
from gpuroom_core.wire import api


class Snapshot(Struct):
    gpus: list[api.GpuView]
    nodes: list[api.NodeView]  # empty without a server
    alerts: list[api.AlertView]
    claims: list[api.ClaimView]
    server: str | None  # None: read from this machine's driver
    note: str | None = None  # why there is no server


class Lookout:
    """Each `take` tries the server first. Between takes, the driver stays watched, so peaks add up."""

    def __init__(self, config: ConfigFile, node: str | None = None) -> None:
        self._config, self._node = config, node
        self._client = ApiClient(config, timeout_s=5)
        self._local: LocalNode | None = None
        self._alerts: dict[str, Alert] = {}

    def take(self) -> Snapshot:
        try:
            snapshot = self._from_server()
        except GpuroomError as error:
            if not is_outage(error) or self._node not in (None, node_name(self._config)):
                raise
            return self._from_driver(error)
        self.close()
        return snapshot

    def close(self) -> None:
        if self._local:
            self._local.close()
            self._local = None

    def _from_server(self) -> Snapshot:
        pages, query = self._client.pages, {"node": self._node}
        nodes = list(pages("nodes", api.Nodes, query))
        if self._node and not nodes:
            raise GpuroomError(f"No node is called '{self._node}'. `gpuroom status` lists the nodes.")
        gpus, alerts = list(pages("gpus", api.Gpus, query)), list(pages("alerts", api.Alerts, query))
        return Snapshot(gpus, nodes, alerts, list(pages("claims", api.Claims, query)), self._client.url)

    def _from_driver(self, outage: GpuroomError) -> Snapshot:
        local = self._local = self._local or LocalNode(node_name(self._config))
        reading, _ = local.read(0.05)
        if reading.driver_fault and not reading.gpus:
            raise no_source(outage, reading.driver_fault)
        now, uuids = local.watch.now(), {gpu.device.uuid for gpu in reading.gpus}
        claims = [c for c in ClaimFiles().live(now) if not uuids.isdisjoint(c.held_bytes or c.request.uuids or uuids)]
        node = node_capacity(local.name, reading, claims, {})
        self._alerts, _ = evaluate_alerts(
            RuleInput(local.name, reading, build_policy(self._config.alerts), self._alerts), now
        )
        return Snapshot(
            [gpu_view(node, capacity, now) for capacity in node.gpus],
            [],
            [alert_view(local.name, alert, simulated=False) for alert in self._alerts.values()],
            [claim_view(claim) for claim in claims],
            None,
            serverless_note(self._config, outage),
        )
