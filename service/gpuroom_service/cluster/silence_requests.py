"""Turn an admin's or an owner's request into a silence, and refuse one that cannot do what was meant."""

import re
import secrets
from collections.abc import Iterator, Sequence

from gpuroom_core.alerts.finding import HARDWARE_KINDS
from gpuroom_core.errors import RequestError
from gpuroom_core.text import printable
from gpuroom_core.units import DAY_S, parse_duration_s
from gpuroom_core.wire.alert_api import Silence, SilencePreview, SilenceRequest
from gpuroom_core.wire.api import to_datetime
from gpuroom_service.cluster.alerts import FiringAlert, firing_alerts
from gpuroom_service.notify.silencing import matches
from gpuroom_service.store.nodes import Node

_MAX_PREVIEWED = 20
_MAX_SNOOZE_S = 7 * DAY_S
_KINDS_WITHOUT_GPU = ("node_down", "idle_allocation")


def new_silence(request: SilenceRequest, author: str, nodes: Sequence[Node], now: float) -> Silence:
    if request.gpu_label and not re.fullmatch("[0-9]{1,3}(:[0-9]{1,3})?", request.gpu_label):
        raise RequestError(422, f"'{request.gpu_label}' is not a GPU. Write it like 0, or 0:1 for a MIG instance.")
    gpu = int(request.gpu_label.partition(":")[0]) if request.gpu_label and request.gpu is None else request.gpu
    if request.kind in _KINDS_WITHOUT_GPU and gpu is not None:
        raise RequestError(422, f"A {request.kind} alert has no GPU, so this would match nothing. Leave out the GPU.")
    silence = Silence(
        id=secrets.token_hex(4),
        kind=request.kind,
        node=request.node,
        gpu=gpu,
        user=request.user,
        comment=request.comment,
        created_by=author,
        expires_at=to_datetime(now + parse_duration_s(request.duration)),
        gpu_label=request.gpu_label,
        alert_id=request.alert_id,
    )
    if request.alert_id:  # Lists then show what it is about, also in versions that do not know `alert_id`.
        found = find_alert(nodes, request.alert_id, now)
        finding = found.alert.finding
        silence.kind, silence.node = silence.kind or finding.kind, silence.node or found.node.name
        if silence.gpu is None:
            silence.gpu, silence.gpu_label = finding.gpu, finding.gpu_label
    if silence.kind in HARDWARE_KINDS and silence.user:
        raise RequestError(422, f"A {silence.kind} alert has no user, so this would match nothing. Leave out the user.")
    return silence


def new_snooze(alert_id: str, users: Sequence[str], duration: str, nodes: Sequence[Node], now: float) -> Silence:
    finding = find_alert(nodes, alert_id, now).alert.finding
    user = next((user for user in users if user in finding.users), None)
    if user is None or finding.kind in HARDWARE_KINDS:
        raise RequestError(403, f"This alert is not about a job of {users[0]}. Only an admin can silence it.")
    if not 1 <= parse_duration_s(duration) <= _MAX_SNOOZE_S:
        raise RequestError(422, "A snooze can last from 1 s to 7 days. Ask an admin for a longer silence.")
    silence = new_silence(SilenceRequest(duration, user=user, comment="snoozed", alert_id=alert_id), user, nodes, now)
    silence.snoozed_severity = finding.severity
    return silence


def find_alert(nodes: Sequence[Node], alert_id: str, now: float) -> FiringAlert:
    if found := next((each for each in firing_alerts(nodes, (), now) if each.id == alert_id), None):
        return found
    raise RequestError(404, f"No firing alert has the id '{printable(alert_id, 40)}'. `gpuroom alerts` shows the ids.")


def preview_silence(silence: Silence, nodes: Sequence[Node], now: float) -> SilencePreview:
    matched = [each for each in firing_alerts(nodes, [silence], now) if each.silences]
    remarks = list(_unknown_names(silence, nodes))
    if partly := sum(not each.view(now).silenced for each in matched if silence.user):
        remarks.append(f"Other users are still told about {partly} of them.")
    views = [FiringAlert(each.node, each.alert).view(now) for each in matched[:_MAX_PREVIEWED]]
    return SilencePreview(views, len(matched), remarks)


def _unknown_names(silence: Silence, nodes: Sequence[Node]) -> Iterator[str]:
    """These are not refused, because a node can be silenced before it joins."""
    named = [node for node in nodes if silence.node is None or matches(node.name, silence.node)]
    devices = [gpu.device for node in named for gpu in node.state.reading.gpus]
    if silence.node and not named:
        yield f"No node's name matches '{silence.node}'. Check its spelling with `gpuroom status`."
    elif silence.gpu is not None and not any(
        device.index == silence.gpu and silence.gpu_label in (None, device.label) for device in devices
    ):
        yield f"None of these nodes has a GPU {silence.gpu_label or silence.gpu}."
