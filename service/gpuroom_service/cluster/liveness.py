"""Detect nodes that have stopped reporting. Time during which the server itself was down does not count."""

import sqlalchemy as sa
from msgspec import structs

from gpuroom_core.alerts.engine import AlertChange
from gpuroom_core.alerts.finding import Alert, alert_key, jobs_on_gpus, new_finding
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.placement.room import WHOLE_NODE
from gpuroom_core.wire.values import Severity
from gpuroom_service.notify.recording import AlertRecorder
from gpuroom_service.store.claims import prolong_waiting_claims
from gpuroom_service.store.facts import read_fact, write_fact
from gpuroom_service.store.nodes import Node, NodeStore

_OUTAGE_S = 10.0
_KEY = alert_key("node_down")


def write_heartbeat(connection: sa.Connection, now: float, *, refusing_reports: bool) -> float:
    """Record that a server is running. Returns the time since which the service has run without an outage."""
    last_heartbeat, serving_since = read_fact(connection, "heartbeat_at"), read_fact(connection, "serving_since")
    if last_heartbeat is None or serving_since is None or abs(now - last_heartbeat) > _OUTAGE_S or refusing_reports:
        if last_heartbeat is not None:
            prolong_waiting_claims(connection, last_heartbeat, now)
        write_fact(connection, "serving_since", serving_since := now)
    write_fact(connection, "heartbeat_at", now)
    return serving_since


def newly_down(node: Node, policy: AlertPolicy, serving_since: float, now: float) -> bool:
    if node.is_up(now) or _KEY in node.state.alerts:
        return False
    limits = policy.thresholds(node.name)
    return "node_down" not in limits.disabled and now - max(node.state.last_seen, serving_since) > limits.node_down_s


def mark_down(
    connection: sa.Connection, nodes: NodeStore, recorder: AlertRecorder, down: list[Node], now: float
) -> None:
    """`down` must be locked. The node's next report resolves the alert."""
    changed, changes = [], []
    for node in down:
        processes = (process for gpu in node.state.reading.gpus for process in gpu.processes or ())
        jobs = jobs_on_gpus(node.state.reading.gpus)
        users = {*(process.identity.certain_user for process in processes), *(job.user for job in jobs)}
        severity: Severity = "info" if WHOLE_NODE in node.state.drains else "critical"
        finding = new_finding("node_down", severity, users=tuple(sorted(filter(None, users))), jobs=jobs)
        alert = Alert(finding, started_at=now, seen_at=node.state.last_seen, severe_at=now)
        changed.append(node.changed(alerts=node.state.alerts | {_KEY: alert}))
        changes.append((node, AlertChange(None, alert)))
    nodes.save(connection, changed)
    recorder.add(connection, changes, now)


def is_in_the_future(node: Node, now: float) -> bool:
    """It last reported before the server's clock was set back. It would count as up until that time comes again."""
    return node.state.last_seen > now + _OUTAGE_S


def moved_to_now(node: Node, now: float) -> Node:
    """An alert keeps its start, because that is a part of its id."""
    state, by_s = node.state, now - node.state.last_seen
    alerts = {
        key: structs.replace(alert, seen_at=min(alert.seen_at, now), severe_at=min(alert.severe_at, now))
        for key, alert in state.alerts.items()
    }
    claims = [claim.shifted(by_s) if claim.expires_at > state.last_seen else claim for claim in state.claims]
    return node.changed(last_seen=now, taken_at=state.taken_at + by_s, alerts=alerts, claims=claims)
