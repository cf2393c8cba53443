"""The alerts that are firing."""

from collections.abc import Iterable, Sequence

from gpuroom_core.alerts.view import alert_view
from gpuroom_core.wire.alert_api import AlertView, Silence
from gpuroom_core.wire.values import severity_rank
from gpuroom_service.store.nodes import Node
from gpuroom_service.store.silences import is_silenced


def firing_alerts(nodes: Iterable[Node], silences: Sequence[Silence]) -> list[AlertView]:
    """Most severe first."""
    views = [
        alert_view(node.name, alert, simulated=node.state.simulated)
        for node in nodes
        for alert in node.state.alerts.values()
    ]
    for view in views:
        view.silenced = is_silenced(view, silences)
    return sorted(views, key=lambda view: -severity_rank(view.severity))
