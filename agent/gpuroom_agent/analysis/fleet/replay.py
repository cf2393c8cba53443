"""Replay the history of one card through the tracker and the alert rules."""

from collections.abc import Sequence

from gpuroom_agent.analysis.fleet.coverage import Coverage
from gpuroom_agent.analysis.fleet.memory_risks import MemoryRisks
from gpuroom_agent.analysis.fleet.place import Place
from gpuroom_agent.analysis.fleet.tally import Tally
from gpuroom_agent.analysis.fleet.waste import Waste
from gpuroom_agent.monitor import Monitor
from gpuroom_agent.sources.prometheus.batch import Labelled
from gpuroom_agent.sources.prometheus.device_history import DeviceHistory, device_histories
from gpuroom_agent.sources.prometheus.source import NAMELESS_JOB, HistorySource
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.tracking.tracker import Tracker


def replay_card(card: Sequence[Labelled], step_s: int, policy: AlertPolicy) -> tuple[Coverage, Tally]:
    histories, tally = device_histories(card, step_s), Tally()
    for history in histories:
        _replay(history, step_s, policy, tally)
    return Coverage.of_card(card, histories, step_s), tally


def _replay(history: DeviceHistory, step_s: int, policy: AlertPolicy, tally: Tally) -> None:
    waste = Waste(policy, history.share, tally)
    for stretch in history.stretches():
        # Each stretch gets a new tracker, so that no trend and no alert can reach across a gap.
        source, tracker = HistorySource(stretch, history.usable_bytes, step_s), Tracker("analysis")
        monitor, risks, before = Monitor(source, tracker), None, (stretch[0][0] - 1.0) * step_s
        while monitor.poll(0) is not None:
            observation = monitor.take()
            now, gpu = observation.at, observation.reading.gpus[-1]  # A MIG instance comes after its parent.
            jobs = [allocation.job for allocation in gpu.allocations if allocation.job != NAMELESS_JOB]
            # The tracker counts the memory's age anew when the GPU has been empty, or has gone to another job.
            since = now - gpu.unlisted_age_s
            if risks and abs(since - risks.since) > 1:
                risks.finish(tally, is_whole=risks.since > stretch[0][0] * step_s)
                risks = None
            if gpu.allocations:
                risks = risks or MemoryRisks(policy, since, step_s)
                risks.observe(now, Place(source.node, gpu.device, jobs), gpu)
                tally.has_job_labels |= bool(jobs)
                if gpu.vitals and gpu.vitals.utilization_ratio is None:
                    tally.unmeasured_s += (now - before) * history.share
            waste.observe(now, now - before, source.node, gpu)
            waste.observe_ended(source.node, observation.jobs)
            before = now
        if risks:
            risks.finish(tally, is_whole=False)
        waste.observe_ended(source.node, tracker.jobs.end_all())
        waste.interrupt()
    waste.finish()
