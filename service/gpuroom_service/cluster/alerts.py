"""The alerts that are firing."""

import math
from collections.abc import Iterable, Sequence

from msgspec import Struct

from gpuroom_core.alerts.finding import Alert
from gpuroom_core.alerts.view import alert_id, alert_view, is_stale
from gpuroom_core.wire.alert_api import AlertView, Silence
from gpuroom_core.wire.values import severity_rank
from gpuroom_service.notify.silencing import is_silenced, matching_silences
from gpuroom_service.store.nodes import Node


class FiringAlert(Struct, gc=False):
    """It is worded only if it is shown, because a large cluster can have thousands."""

    node: Node
    alert: Alert
    silences: Sequence[Silence] = ()  # those that match it

    @property
    def id(self) -> str:
        return alert_id(self.node.name, self.alert)

    @property
    def needs_attention(self) -> bool:
        return self.alert.finding.severity != "info" and not is_silenced(self.silences, self.alert.finding)

    def view(self, now: float) -> AlertView:
        view = alert_view(self.node.name, self.alert, now, simulated=self.node.state.simulated)
        view.silenced = is_silenced(self.silences, self.alert.finding)
        view.snoozed_by = [silence.user for silence in self.silences if silence.snoozed_severity and silence.user]
        return view


def firing_alerts(nodes: Iterable[Node], silences: Sequence[Silence], now: float) -> list[FiringAlert]:
    """Those that need attention are first. A node that is down comes before the old alerts that it has left."""
    found = [FiringAlert(node, alert) for node in nodes for alert in node.state.alerts.values()]
    for each in found if silences else ():
        each.silences = matching_silences(silences, each.node.name, each.id, each.alert.finding)
    return sorted(found, key=lambda each: _urgency(each, now))


def _urgency(firing: FiringAlert, now: float) -> tuple[bool, int, bool, float]:
    """Lower is more urgent."""
    finding = firing.alert.finding
    oom_in_s = math.inf if finding.oom_in_s is None else finding.oom_in_s
    return not firing.needs_attention, -severity_rank(finding.severity), is_stale(firing.alert, now), oom_in_s
