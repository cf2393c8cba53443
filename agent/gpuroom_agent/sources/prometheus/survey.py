"""Find out what a Prometheus has, and plan how to read it."""

import math

from msgspec import Struct

from gpuroom_agent.sources.exporters.metrics import AMD, DCGM, NAME_PATTERN, Metric, find_metric
from gpuroom_agent.sources.prometheus.api import PrometheusApi
from gpuroom_agent.sources.prometheus.range_reader import RangeReader, Steps
from gpuroom_agent.sources.prometheus.selection import Selection, matches, one_of
from gpuroom_core.errors import GpuroomError
from gpuroom_core.units import HOUR_S, MINUTE_S

# The label by which GPUs are fetched, if a series has it, and about how many GPUs one of its values stands for.
_SELECTING_LABELS = {
    DCGM: {"UUID": 1, "uuid": 1, "Hostname": 8, "hostname": 8, "instance": 8},
    AMD: {"hostname": 8, "instance": 8},
}
_STEPS_S = (MINUTE_S, 2 * MINUTE_S, 5 * MINUTE_S)
# A finer step is chosen only if all GPUs together have at most this many steps, which take about a minute of CPU time.
_FINE_STEPS = 400_000
# These bound the memory for one batch, and the length of its URL.
_BATCH_STEPS, _BATCH_VALUES = 150_000, 32
_PROBE_S = 30 * MINUTE_S


class Plan(Struct):
    metrics: dict[str, Metric]  # by name
    batches: list[Selection]
    steps: Steps
    gpus: int  # an estimate


def make_plan(api: PrometheusApi, reader: RangeReader, start: float, end: float, step_s: float | None) -> Plan:
    names = api.label_values("__name__", f"{{{matches('__name__', NAME_PATTERN)}}}", start, end)
    metrics = {name: metric for name in names if (metric := find_metric(name))}
    used = {name: metric.exporter for name, metric in metrics.items() if metric.quantity == "used_bytes"}
    selections = [each for exporter in _SELECTING_LABELS for each in _selections(api, exporter, used, start, end)]
    if not selections:
        raise no_metrics(api)
    start = _start_of_data(api, f"{{{one_of('__name__', used)}}}", start, end)
    gpus = sum(len(each.values) * _gpus_per_value(each) for each in selections)
    if step_s is None:
        step_s = next((each for each in _STEPS_S if gpus * (end - start) / each <= _FINE_STEPS), _STEPS_S[-1])
    # A step that can fall between two scrapes would look like a gap.
    scrape_s = max(_scrape_interval_s(reader, used, each, start, end) for each in selections)
    steps = Steps.covering(start, end, MINUTE_S * math.ceil(max(step_s, 2 * scrape_s) / MINUTE_S))
    at_once = _BATCH_STEPS // max(1, steps.last - steps.first)
    batches = [each.split(max(1, min(_BATCH_VALUES, at_once // _gpus_per_value(each)))) for each in selections]
    return Plan(metrics, [batch for own in batches for batch in own], steps, gpus)


def no_metrics(api: PrometheusApi) -> GpuroomError:
    return GpuroomError(
        f"Prometheus at {api.url} has no GPU memory figures for this time. It needs DCGM_FI_DEV_FB_USED and "
        "DCGM_FI_DEV_FB_FREE from dcgm-exporter, or gpu_used_vram and gpu_total_vram from AMD's exporter. "
        "Check that it scrapes one of them, or try a longer --since."
    )


def _selections(api: PrometheusApi, exporter: str, used: dict[str, str], start: float, end: float) -> list[Selection]:
    names, labels = [name for name in used if used[name] == exporter], tuple(_SELECTING_LABELS[exporter])
    found = []
    for position, label in enumerate(labels if names else ()):
        matchers = [one_of("__name__", names), *(f'{each}=""' for each in labels[:position])]
        if values := api.label_values(label, f"{{{','.join(matchers)}}}", start, end):
            found.append(Selection(exporter, label, tuple(values), labels[:position]))
    return found


def _gpus_per_value(selection: Selection) -> int:
    return _SELECTING_LABELS[selection.exporter][selection.label]


def _start_of_data(api: PrometheusApi, selector: str, start: float, end: float) -> float:
    """A time before the first sample. Prometheus keeps 15 days by default, which is often less than was asked for."""
    while end - start > HOUR_S:
        middle = (start + end) // 2
        start, end = (start, middle) if api.label_values("__name__", selector, start, middle) else (middle, end)
    return start


def _scrape_interval_s(
    reader: RangeReader, used: dict[str, str], selection: Selection, start: float, end: float
) -> float:
    """From a few GPUs. A series that begins or ends has fewer samples, so one of the higher counts is used."""
    counts: list[float] = []
    few = selection.split(max(1, 8 // _gpus_per_value(selection)))[0]
    for name in [name for name in used if used[name] == selection.exporter]:

        def query(some: Selection, name: str = name) -> str:
            return f"max(count_over_time({some.selector(name)}[{_PROBE_S}s]))"

        found = reader.read(query, few, Steps.covering(start, end, _PROBE_S))
        counts += [float(count) for series in found for _, count in series.values]
    # Less than an hour of data says little, and a wrong guess would coarsen the steps of all other GPUs.
    return _PROBE_S / sorted(counts)[len(counts) * 3 // 4] if len(counts) > 2 else 0
