"""Queries on the nodes' current state."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, repeat

from msgspec import structs

from gpuroom_core.errors import RequestError
from gpuroom_core.jobs import is_slurm_job
from gpuroom_core.placement.room import WHOLE_NODE
from gpuroom_core.units import MINUTE_S, format_duration
from gpuroom_core.views import process_view
from gpuroom_core.wire.api import NodeView, ProcessView, to_datetime
from gpuroom_core.wire.faults import Fault
from gpuroom_core.wire.report import WRONG_CLOCK_S, Device, Process
from gpuroom_service.store.nodes import Node


def node_view(node: Node, now: float) -> NodeView:
    state, reading = node.state, node.state.reading
    problems = list(_problems(node, now))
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
        problems=[sentence for _, sentence in problems],
        problem_codes=[code for code, _ in problems],
        exporter=reading.exporter,
    )


def has_name_conflict(node: Node, now: float) -> bool:
    return node.state.name_conflict_at is not None and now - node.state.name_conflict_at < MINUTE_S


def _problems(node: Node, now: float) -> Iterator[tuple[str, str]]:
    """Yield a code and a sentence for each problem. An agent of 512f7a3 sends no codes, so generic ones are used."""
    reading = node.state.reading
    if reading.driver_fault:
        yield reading.driver_fault_code or "driver_fault", reading.driver_fault
    yield from ((fault.code, fault.sentence) for fault in _faults_seen_by_server(node, now))
    for gap, code in zip(reading.driver_gaps, chain(reading.driver_gap_codes, repeat("missing_reading")), strict=False):
        yield code, Fault("missing_reading", (gap,)).sentence


def _faults_seen_by_server(node: Node, now: float) -> Iterator[Fault]:
    reading = node.state.reading
    if node.state.release_driver:
        yield Fault("driver_released")
    if has_name_conflict(node, now):
        yield Fault("name_conflict")
    if reading.clock_error_s and abs(reading.clock_error_s) > WRONG_CLOCK_S:
        side = "ahead of" if reading.clock_error_s > 0 else "behind"
        yield Fault("wrong_clock", (format_duration(abs(reading.clock_error_s)), side))
    if reading.sample_every_s and reading.sample_every_s > 0.15 and not reading.exporter:
        yield Fault("slow_driver", (f"{reading.sample_every_s:g}",))
    if reading.dropped_reports:
        yield Fault("dropped_reports", (str(reading.dropped_reports),))


def find_device(node: Node, gpu: str) -> Device:
    """Find a GPU by label or UUID. If a missing GPU and a present one share a label, return the present one."""
    gpus = sorted(node.state.reading.gpus, key=lambda entry: entry.used_bytes is None)
    if found := next((entry.device for entry in gpus if gpu in (entry.device.label, entry.device.uuid)), None):
        return found
    labels = ", ".join(entry.device.label for entry in node.state.reading.gpus) or "none"
    raise RequestError(404, f"{node.name} has no GPU '{gpu}'. Its GPUs are: {labels}.")


def living_processes(
    nodes: Iterable[Node], now: float, wanted: Mapping[str, object], *, with_silent: bool = False
) -> Iterator[ProcessView]:
    """`wanted` maps fields of an identity, or `id`, `node` or `uuid`, to a value or a set of values.

    With `with_silent`, the processes of silent nodes are included, as they were last known.
    """
    for node in nodes:
        state, is_up = node.state, node.is_up(now)
        for device, process in listed_processes(node) if is_up or with_silent else ():
            if all(_has_value(node, device, process, name, value) for name, value in wanted.items()):
                claim_id = state.matches.get(process.id)
                view = process_view(
                    node.name, device, process, state.taken_at, simulated=state.simulated, claim_id=claim_id
                )
                yield view if is_up else _as_last_known(view, state.taken_at)


def listed_processes(node: Node) -> Iterator[tuple[Device, Process]]:
    """Those of the node's last reading. A GPU that is split lists the same processes as its instances."""
    for gpu in node.state.reading.gpus:
        for process in () if gpu.device.partitioned else gpu.processes or ():
            yield gpu.device, process


def listed_process_ids(nodes: Iterable[Node], names: Collection[str | None]) -> set[str]:
    """On the nodes of these names. A process that has left its GPU and has come back also has an ending."""
    return {process.id for node in nodes if node.name in names for _, process in listed_processes(node)}


def _as_last_known(view: ProcessView, seen_at: float) -> ProcessView:
    """A countdown or a trend says something about the present, which is unknown."""
    return structs.replace(
        view, last_seen_at=to_datetime(seen_at), oom_in_seconds=None, growth_bytes_per_second=None, idle_seconds=None
    )


def _has_value(node: Node, device: Device, process: Process, name: str, value: object) -> bool:
    if name == "slurm_job":
        return is_slurm_job(process.identity.slurm_job, process.identity.slurm_alias, str(value))
    owner = process if name == "id" else device if name == "uuid" else process.identity
    own = node.name if name == "node" else getattr(owner, name)
    return own in value if isinstance(value, frozenset) else own == value
