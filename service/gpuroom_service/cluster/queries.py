"""Answers that are read off the nodes' current state."""

from collections.abc import Iterable, Iterator, Sequence

from gpuroom_core.alerts.finding import RANK
from gpuroom_core.errors import RequestError
from gpuroom_core.placement.room import WHOLE_NODE
from gpuroom_core.units import MINUTE_S, format_duration
from gpuroom_core.views import alert_view, process_view
from gpuroom_core.wire.api import AlertView, NodeView, ProcessView, Silence, to_datetime
from gpuroom_core.wire.report import WRONG_CLOCK_S, Device
from gpuroom_service.store.nodes import Node
from gpuroom_service.store.silences import is_silenced


def node_view(node: Node, now: float) -> NodeView:
    state, reading = node.state, node.state.reading
    return NodeView(
        node=node.name,
        up=node.is_up(now),
        last_seen=to_datetime(state.last_seen),
        gpus=len(reading.gpus),
        simulated=state.simulated,
        managed=reading.managed,
        drained=state.drains.get(WHOLE_NODE),
        driver_version=reading.driver_version,
        agent_version=reading.agent_version,
        sample_every_seconds=reading.sample_every_s,
        clock_error_seconds=reading.clock_error_s,
        dropped_reports=reading.dropped_reports,
        problems=list(_problems(node, now)),
    )


def has_name_conflict(node: Node, now: float) -> bool:
    return node.state.name_conflict_at is not None and now - node.state.name_conflict_at < MINUTE_S


def _problems(node: Node, now: float) -> Iterator[str]:
    reading = node.state.reading
    if reading.driver_fault:
        yield reading.driver_fault
    if node.state.release_driver:
        yield "its agent is told to let go of the driver; `gpuroom drain --undo` resumes"
    if has_name_conflict(node, now):
        yield "two agents use this name, and the second is refused; give it another with --node"
    if reading.clock_error_s and abs(reading.clock_error_s) > WRONG_CLOCK_S:
        side = "ahead of" if reading.clock_error_s > 0 else "behind"
        yield f"its clock is {format_duration(abs(reading.clock_error_s))} {side} the server's; turn on NTP"
    if reading.sample_every_s and reading.sample_every_s > 0.15:
        yield f"its driver is slow, so memory is read only every {reading.sample_every_s:g} s"
    if reading.dropped_reports:
        yield f"its agent has dropped {reading.dropped_reports} reports, so its history has gaps"
    yield from (f"no {gap}" for gap in reading.driver_gaps)


def find_device(node: Node, gpu: str) -> Device:
    """By label or UUID. If a card has vanished and another took its index, the label means the one that is there."""
    gpus = sorted(node.state.reading.gpus, key=lambda entry: entry.used_bytes is None)
    if found := next((entry.device for entry in gpus if gpu in (entry.device.label, entry.device.uuid)), None):
        return found
    labels = ", ".join(entry.device.label for entry in node.state.reading.gpus) or "none"
    raise RequestError(404, f"{node.name} has no GPU '{gpu}'. Its GPUs are: {labels}.")


def firing_alerts(nodes: Iterable[Node], silences: Sequence[Silence]) -> list[AlertView]:
    """Most severe first."""
    views = [
        alert_view(node.name, alert, simulated=node.state.simulated)
        for node in nodes
        for alert in node.state.alerts.values()
    ]
    for view in views:
        view.silenced = is_silenced(view, silences)
    return sorted(views, key=lambda view: -RANK[view.severity])


def living_processes(nodes: Iterable[Node], now: float, wanted: dict[str, object]) -> Iterator[ProcessView]:
    """`wanted` maps fields of an identity, or `id`, to values."""
    for node in nodes:
        state = node.state
        for gpu in state.reading.gpus if node.is_up(now) else ():
            for process in () if gpu.device.partitioned else gpu.processes or ():
                fields = ((process if name == "id" else process.identity, name) for name in wanted)
                if all(getattr(holder, name) == wanted[name] for holder, name in fields):
                    claim_id = state.matches.get(process.id)
                    yield process_view(
                        node.name, gpu.device, process, state.taken_at, simulated=state.simulated, claim_id=claim_id
                    )
