"""An admin's changes to a node: drain it, or forget it."""

import sqlalchemy as sa
from msgspec import structs

from gpuroom_core.alerts.engine import AlertChange
from gpuroom_core.alerts.finding import Alert
from gpuroom_core.errors import RequestError
from gpuroom_core.placement.room import WHOLE_NODE
from gpuroom_core.wire.api import DrainRequest
from gpuroom_service.cluster.queries import find_device
from gpuroom_service.notify.recording import AlertRecorder
from gpuroom_service.store.nodes import Node, NodeStore


def drain(
    connection: sa.Connection, nodes: NodeStore, recorder: AlertRecorder, request: DrainRequest, now: float
) -> Node:
    node = nodes.lock_one(connection, request.node)
    drains, keys = dict(node.state.drains), [WHOLE_NODE]
    if request.gpu is not None:
        device = find_device(node, request.gpu)
        devices = (gpu.device for gpu in node.state.reading.gpus)
        keys = [
            other.uuid for other in devices if other is device or (device.partitioned and other.index == device.index)
        ]
    if request.drained:
        drains |= dict.fromkeys(keys, request.reason)
    elif request.gpu is not None and WHOLE_NODE in drains:
        raise RequestError(409, f"All of {node.name} is drained. Undo that by leaving out the GPU.")
    else:
        drains = {key: reason for key, reason in drains.items() if request.gpu is not None and key not in keys}
    release_driver = request.drained and (request.release_driver or node.state.release_driver)
    old_alerts = node.state.alerts
    alerts = {key: _with_drain_severity(alert, drains) for key, alert in old_alerts.items()}
    node = node.changed(drains=drains, release_driver=release_driver, alerts=alerts)
    nodes.save(connection, [node])
    changes = [AlertChange(old_alerts[key], alert) for key, alert in alerts.items() if alert != old_alerts[key]]
    recorder.add(connection, [(node, change) for change in changes], now)
    return node


def _with_drain_severity(alert: Alert, drains: dict[str, str]) -> Alert:
    """A node that is down sends no report, so nothing else would change the severity of its faults."""
    finding = alert.finding
    if finding.kind != "node_down" and not (finding.kind == "gpu_unhealthy" and finding.uuid):
        return alert
    is_drained = WHOLE_NODE in drains or finding.uuid in drains
    return structs.replace(alert, finding=structs.replace(finding, severity="info" if is_drained else "critical"))


def forget(connection: sa.Connection, nodes: NodeStore, recorder: AlertRecorder, name: str, now: float) -> None:
    """The node's history stays until retention deletes it."""
    node = nodes.lock_one(connection, name)
    if node.is_up(now):
        raise RequestError(409, f"{name} is still reporting. Stop its agent first.")
    recorder.add(
        connection, [(node, AlertChange(alert, None, "node_removed")) for alert in node.state.alerts.values()], now
    )
    nodes.delete(connection, name)
