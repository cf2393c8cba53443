"""An admin's changes to a node: drain it, or forget it."""

import sqlalchemy as sa

from gpuroom_core.alerts.engine import AlertChange
from gpuroom_core.errors import RequestError
from gpuroom_core.placement.room import WHOLE_NODE
from gpuroom_core.wire.api import DrainRequest
from gpuroom_service.cluster.queries import find_device
from gpuroom_service.notify.outbox import Outbox
from gpuroom_service.store.nodes import Node, NodeStore


def drain(connection: sa.Connection, nodes: NodeStore, request: DrainRequest) -> Node:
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
    node = node.changed(drains=drains, release_driver=release_driver)
    nodes.save(connection, [node])
    return node


def forget(connection: sa.Connection, nodes: NodeStore, outbox: Outbox, name: str, now: float) -> None:
    """The node's history stays until retention deletes it."""
    node = nodes.lock_one(connection, name)
    if node.is_up(now):
        raise RequestError(409, f"{name} is still reporting. Stop its agent first.")
    outbox.add(connection, [(node, AlertChange(alert, None)) for alert in node.state.alerts.values()], now)
    nodes.delete(connection, name)
