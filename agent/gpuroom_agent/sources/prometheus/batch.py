"""Fetch the history of a few GPUs, and sort its series by card."""

from array import array
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gpuroom_agent.sources.exporters.labels import (
    NEEDED_LABELS,
    GpuIdentity,
    Labels,
    exporter_pod_of,
    gpu_of,
    is_simulated,
    job_of,
    node_of,
)
from gpuroom_agent.sources.exporters.metrics import Quantity
from gpuroom_agent.sources.prometheus.api import PrometheusApi
from gpuroom_agent.sources.prometheus.range_reader import RangeReader
from gpuroom_agent.sources.prometheus.selection import Selection, one_of
from gpuroom_agent.sources.prometheus.survey import Plan
from gpuroom_core.wire.report import ScheduledJob

Edge = Literal["min", "max"]
# Unlike a plain selector, these functions keep every peak, and do not repeat the last sample for 5 minutes into a gap.
_EDGES: dict[Quantity, tuple[Edge, ...]] = {
    "used_bytes": ("max", "min"),
    "free_bytes": ("min",),
    "total_bytes": ("max",),
    "utilization_ratio": ("max",),
    "engine_ratio": ("max",),
}
_INSTANCES_AT_ONCE = 64


class Column(NamedTuple):
    """The lowest or highest value of one series in each of some steps."""

    quantity: Quantity
    edge: Edge
    steps: "array[int]"
    values: "array[float]"


class Labelled(NamedTuple):
    """All columns that have the same labels."""

    node: str
    identity: GpuIdentity
    job: ScheduledJob | None
    simulated: bool
    columns: list[Column]


def fetch_cards(api: PrometheusApi, reader: RangeReader, plan: Plan, batch: Selection) -> list[list[Labelled]]:
    """A card's list includes the series of its MIG instances."""
    by_labels: dict[frozenset[tuple[str, str]], list[Column]] = {}
    for labels, column in _columns(reader, plan, batch):
        by_labels.setdefault(frozenset(labels.items()), []).append(column)
    label_sets = [dict(key) for key in by_labels]
    exporter_pods, cards = _exporter_pods(api, plan, label_sets), dict[str, list[Labelled]]()
    for labels, columns in zip(label_sets, by_labels.values(), strict=True):
        node = node_of(labels) or "an unknown node"
        if identity := gpu_of(batch.exporter, labels, node):
            labelled = Labelled(node, identity, job_of(labels, exporter_pods), is_simulated(labels), columns)
            cards.setdefault(identity.card_uuid, []).append(labelled)
    return list(cards.values())


def _columns(reader: RangeReader, plan: Plan, batch: Selection) -> Iterator[tuple[Labels, Column]]:
    step_s, metrics = plan.steps.step_s, [each for each in plan.metrics.items() if each[1].exporter == batch.exporter]
    for name, metric in metrics:
        for edge in _EDGES.get(metric.quantity, ()):

            def query(some: Selection, name: str = name, edge: Edge = edge) -> str:
                # This merges the series that differ only in other labels, such as a driver version or a replica.
                return f"{edge} by ({','.join(NEEDED_LABELS)}) ({edge}_over_time({some.selector(name)}[{step_s}s]))"

            for series in reader.read(query, batch, plan.steps):
                column = Column(metric.quantity, edge, array("l"), array("d"))
                for at, text in series.values:
                    if (value := metric.convert(float(text))) is not None:
                        column.steps.append(round(at / step_s))
                        column.values.append(value)
                yield series.metric, column


def _exporter_pods(api: PrometheusApi, plan: Plan, label_sets: list[dict[str, str]]) -> set[str]:
    """On a GPU with no job, `pod` can be the exporter's own. `up` tells them apart: it has only the target's labels."""
    pods = {pod for labels in label_sets if (pod := exporter_pod_of(labels))}
    instances = sorted({each["instance"] for each in label_sets if "instance" in each and "pod" in each})
    start, end = (plan.steps.first - 1) * plan.steps.step_s, plan.steps.last * plan.steps.step_s
    for at in range(0, len(instances), _INSTANCES_AT_ONCE):
        selector = f"up{{{one_of('instance', instances[at : at + _INSTANCES_AT_ONCE])}}}"
        pods.update(api.label_values("pod", selector, start, end))
    return pods
