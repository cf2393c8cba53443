"""Read an exporter's /metrics page."""

import re
from collections.abc import Iterator

from msgspec import Struct
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from gpuroom_agent.sources.exporters.endpoint import Answer, Endpoint, NoAnswer, TooLarge
from gpuroom_agent.sources.exporters.exported_gpu import ExportedGpu
from gpuroom_agent.sources.exporters.labels import (
    Labels,
    driver_version_of,
    exporter_pod_of,
    gpu_of,
    is_simulated,
    job_of,
    node_of,
)
from gpuroom_agent.sources.exporters.metrics import Metric, find_metric
from gpuroom_core.units import KIB, MIB
from gpuroom_core.wire.faults import Fault

TIMEOUT_S = 10.0
MAX_PAGE_BYTES = 16 * MIB
_MAX_LINE_CHARS = 16 * KIB  # The parser's time grows with the square of a line's length.
_SAMPLE_LINE = re.compile(r"^[ \t]*([a-zA-Z_:][\w:]{0,200})[{ ].*", re.MULTILINE | re.ASCII)
# An exporter's figures about itself. It can show only these until it has read the GPUs.
_OWN_METRICS = ("go_", "process_", "promhttp_")


class HostPage(Struct):
    """The part of a page that is about one host."""

    exporter: str
    gpus: dict[str, ExportedGpu] = {}  # by UUID
    driver_version: str | None = None
    simulated: bool = False
    collected_at: float | None = None  # Only a relay, such as Prometheus's /federate, gives times.


# By host. The name is empty if the labels give none.
Page = dict[str, HostPage]


def fetch_page(endpoint: Endpoint) -> Page | Fault:
    try:
        answer = endpoint.get("", {}, TIMEOUT_S, MAX_PAGE_BYTES)
    except TooLarge as error:
        return _wrong_page(endpoint, str(error))
    except NoAnswer as error:
        return Fault("exporter_down", (endpoint.url, str(error)))
    if answer.status != 200:
        return _refusal(endpoint, answer)
    text = answer.body.decode(errors="replace")
    if page := parse_page(text, endpoint.host):
        return page
    if text.lstrip().startswith(("<", "{")):
        return _wrong_page(endpoint, "it is a web page or JSON")
    names = (line[1] for line in _SAMPLE_LINE.finditer(text))
    if other := next((name for name in names if not name.startswith(_OWN_METRICS)), None):
        is_gpu_exporter = re.search(r"^(DCGM_|\w*gpu_nodes_total)", text, re.MULTILINE)
        if not is_gpu_exporter:
            return _wrong_page(endpoint, f"it has only others, such as {other}")
    return Fault("exporter_empty", (endpoint.url,))


def parse_page(text: str, default_host: str) -> Page:
    """`default_host` keeps the keys of GPUs unique in the cluster if the labels name no host."""
    page: Page = {}
    rows = list(_rows(text))
    exporter_pods = {pod for _, sample in rows if (pod := exporter_pod_of(sample.labels))}
    for metric, sample in rows:
        labels: Labels = sample.labels
        name = node_of(labels) or ""
        if (identity := gpu_of(metric.exporter, labels, name or default_host)) is None:
            continue
        host = page.setdefault(name, HostPage(metric.exporter))
        gpu = host.gpus.setdefault(identity.device.uuid, ExportedGpu(identity))
        if (value := metric.convert(sample.value)) is not None:
            gpu.add(metric.quantity, value)
        if (job := job_of(labels, exporter_pods)) and job not in gpu.jobs:
            gpu.jobs.append(job)
        host.driver_version = host.driver_version or driver_version_of(labels)
        host.simulated |= is_simulated(labels)
        if sample.timestamp is not None:
            host.collected_at = max(host.collected_at or 0, float(sample.timestamp))
    for host in page.values():
        # The order of the rows can change from one request to the next.
        host.gpus = dict(sorted(host.gpus.items(), key=lambda item: (item[1].identity.device.index, item[0])))
        for gpu in host.gpus.values():
            gpu.jobs.sort(key=lambda job: job.key)
    return page


def _rows(text: str) -> Iterator[tuple[Metric, Sample]]:
    """Each line is parsed alone, so that a bad one costs only itself. dcgm-exporter does not escape all labels."""
    for line in _SAMPLE_LINE.finditer(text):
        if len(line[0]) <= _MAX_LINE_CHARS and (metric := find_metric(line[1])):
            try:
                families = list(text_string_to_metric_families(line[0]))
            except (ValueError, IndexError, OverflowError):
                continue
            yield from ((metric, sample) for family in families for sample in family.samples)


def _refusal(endpoint: Endpoint, answer: Answer) -> Fault:
    if answer.status in (401, 403):
        return Fault("exporter_login", (endpoint.url, str(answer.status)))
    if answer.status >= 500 or answer.status == 429:
        return Fault("exporter_down", (endpoint.url, f"HTTP {answer.status}"))
    return _wrong_page(endpoint, f"it redirects to {answer.redirect}" if answer.redirect else f"HTTP {answer.status}")


def _wrong_page(endpoint: Endpoint, why: str) -> Fault:
    return Fault("exporter_wrong_page", (endpoint.url, why))
