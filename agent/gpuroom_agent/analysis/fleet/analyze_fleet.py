"""Analyse all GPUs that a Prometheus knows, a few at a time."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from gpuroom_agent.analysis.fleet.coverage import Coverage
from gpuroom_agent.analysis.fleet.replay import replay_card
from gpuroom_agent.analysis.fleet.result import FleetReport
from gpuroom_agent.analysis.fleet.tally import Tally
from gpuroom_agent.analysis.fleet.workers import map_in_workers, usable_workers
from gpuroom_agent.sources.prometheus.api import PrometheusApi
from gpuroom_agent.sources.prometheus.batch import Labelled, fetch_cards
from gpuroom_agent.sources.prometheus.range_reader import RangeReader
from gpuroom_agent.sources.prometheus.survey import make_plan, no_metrics
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.text import counted
from gpuroom_core.units import HOUR_S, format_duration
from gpuroom_core.wire.api import to_datetime

_STEPS_OF_A_LEAK = 12
_STEPS_FOR_WORKERS = 20_000  # Fewer take less time than starting other processes does.


def analyze_fleet(
    api: PrometheusApi,
    start: float,
    end: float,
    asked_step_s: float | None,
    policy: AlertPolicy,
    on_progress: Callable[[float], None] = lambda done_ratio: None,
) -> FleetReport:
    reader, tally = RangeReader(api), Tally()
    plan = make_plan(api, reader, start, end, asked_step_s)
    step_s = plan.steps.step_s
    coverage, done_ratios = Coverage(), deque[float]()

    def cards() -> Iterator[list[Labelled]]:
        # Prometheus gets one query at a time, because dashboards and alerts depend on it too.
        for batches_done, batch in enumerate(plan.batches):
            fetched = fetch_cards(api, reader, plan, batch)
            for cards_done, card in enumerate(fetched, 1):
                done_ratios.append((batches_done + cards_done / len(fetched)) / len(plan.batches))
                yield card

    workers = usable_workers() if plan.gpus * (plan.steps.last - plan.steps.first) > _STEPS_FOR_WORKERS else 1
    for covered, found in map_in_workers(partial(replay_card, step_s=step_s, policy=policy), cards(), workers):
        coverage.merge(covered)
        tally.merge(found)
        on_progress(done_ratios.popleft())
    if not coverage.seen_s:
        raise no_metrics(api)
    notes = [*_notes_on_data(coverage, start, end, step_s, asked_step_s), *_notes_on_limits(tally, step_s)]
    return FleetReport(
        to_datetime(max(start, coverage.since)),
        to_datetime(min(end, coverage.until)),
        step_s,
        coverage.simulated,
        len(set(coverage.node_of_card.values())),
        len(coverage.node_of_card),
        round(coverage.seen_s / HOUR_S, 2),
        round(coverage.gap_s / HOUR_S, 2),
        tally.findings("leak"),
        tally.findings("near_miss"),
        tally.findings("idle_holder"),
        tally.findings("oversized"),
        tally.owners(),
        [*(f"Prometheus warns: {warning}" for warning in api.warnings), *notes],
    )


def _notes_on_data(coverage: Coverage, start: float, end: float, step_s: int, asked_s: float | None) -> Iterator[str]:
    if coverage.since - start > 2 * step_s:
        covered, asked = format_duration(min(end, coverage.until) - coverage.since), format_duration(end - start)
        yield (
            f"The readings cover only {covered} of the {asked} that you asked for. "
            "Prometheus keeps nothing older, or the exporters began then."
        )
    if end - coverage.until > 2 * step_s:
        yield f"The last {format_duration(end - coverage.until)} have no readings."
    if coverage.gap_s:
        yield (
            f"{coverage.gap_s / HOUR_S:,.1f} GPU-hours have no readings "
            f"({coverage.gap_s / (coverage.gap_s + coverage.seen_s):.1%}). No leak or idle time is drawn across a gap."
        )
    if coverage.unsized_cards:
        yield f"The report leaves out {counted(coverage.unsized_cards, 'GPU')} whose used or free memory is missing."
    if asked_s and step_s > asked_s:
        yield f"The step is {format_duration(step_s)}, because it must be whole minutes and hold two scrapes."


def _notes_on_limits(tally: Tally, step_s: int) -> Iterator[str]:
    if not tally.has_job_labels:
        yield "No series names a pod or a Slurm job. To get their names, turn on the exporter's job labels."
    if tally.unmeasured_s:
        yield (
            f"{tally.unmeasured_s / HOUR_S:,.1f} held GPU-hours have no utilisation, so they may have been idle too. "
            "For MIG, dcgm-exporter needs the counter DCGM_FI_PROF_GR_ENGINE_ACTIVE."
        )
    if tally.steadily_full:
        yield (
            f"In {counted(tally.steadily_full, 'case')}, a job filled a GPU at its start and then stayed level. "
            "Programs such as vLLM do that on purpose, so it is not listed as a near miss."
        )
    yield (
        "An exporter sees no processes, and misses peaks and work between two of its readings. So a job can need more "
        "than its peak here, and a service with rare requests can look idle. Nothing here shows whether a job died."
    )
    yield (
        f"The history was read in steps of {format_duration(step_s)}, each with its lowest and highest reading. "
        f"A leak of less than {format_duration(_STEPS_OF_A_LEAK * step_s)} or a gap of less than "
        f"{format_duration(2 * step_s)} can be missed."
    )
