"""The cluster as `status` and `top` show it: from the server or, without one, from this machine's driver."""

from msgspec import Struct

from gpuroom.config.loading import node_name
from gpuroom.config.schema import ConfigFile
from gpuroom.config.thresholds import build_policy
from gpuroom.connection import Connection, is_outage, no_source, serverless_note
from gpuroom.launch.claim_files import ClaimFiles
from gpuroom.local_node import LocalNode
from gpuroom_core import api
from gpuroom_core.errors import GpuroomError
from gpuroom_core.placement.room import offer
from gpuroom_core.rules.engine import judge
from gpuroom_core.rules.finding import Alert, Scene
from gpuroom_core.views import alert_view, claim_view, gpu_view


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
        self._connection = Connection(config, timeout_s=5)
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
        pages, query = self._connection.pages, {"node": self._node}
        nodes = list(pages("nodes", api.Nodes, query))
        if self._node and not nodes:
            raise GpuroomError(f"No node is called '{self._node}'. `gpuroom status` lists the nodes.")
        gpus, alerts = list(pages("gpus", api.Gpus, query)), list(pages("alerts", api.Alerts, query))
        return Snapshot(gpus, nodes, alerts, list(pages("claims", api.Claims, query)), self._connection.url)

    def _from_driver(self, outage: GpuroomError) -> Snapshot:
        local = self._local = self._local or LocalNode(node_name(self._config))
        reading, _ = local.read(0.05)
        if reading.driver_fault and not reading.gpus:
            raise no_source(outage, reading.driver_fault)
        now, uuids = local.watch.now(), {gpu.device.uuid for gpu in reading.gpus}
        claims = [c for c in ClaimFiles().live(now) if not uuids.isdisjoint(c.held_bytes or c.wish.uuids or uuids)]
        node = offer(local.name, reading, claims, {})
        self._alerts, _ = judge(Scene(local.name, reading, build_policy(self._config.alerts), self._alerts), now)
        return Snapshot(
            [gpu_view(node, slot, now) for slot in node.slots],
            [],
            [alert_view(local.name, alert, simulated=False) for alert in self._alerts.values()],
            [claim_view(claim) for claim in claims],
            None,
            serverless_note(self._config, outage),
        )
