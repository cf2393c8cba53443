"""Collect all that the server knows about one Slurm job, array or pod."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from gpuroom_core.errors import RequestError
from gpuroom_core.job_report.gpus import set_curves
from gpuroom_core.job_report.scheduled import Death, JobPart, latest_run, report_on_array, report_on_job
from gpuroom_core.jobs import is_part_of_slurm_job, scheduled_job
from gpuroom_core.postmortem.outcome import is_gpu_oom
from gpuroom_core.text import some_of
from gpuroom_core.units import format_duration
from gpuroom_core.views import process_view
from gpuroom_core.wire.job_report import JobReport
from gpuroom_core.wire.report import Device, JobGpu, JobOnNode, Process, ScheduledJob
from gpuroom_core.wire.scrubbing import drop_commands
from gpuroom_service.cluster.job_ends import end_of_process, view_of_ended
from gpuroom_service.cluster.queries import listed_processes
from gpuroom_service.settings import Settings
from gpuroom_service.store import history
from gpuroom_service.store.database import in_chunks
from gpuroom_service.store.endings import Ended, endings_of_job
from gpuroom_service.store.jobs import MAX_RECORDS, find_jobs
from gpuroom_service.store.nodes import Node
from gpuroom_service.store.schema import ooms

MAX_TASKS = 1000
_SLURM_STEP = re.compile(r"([0-9_+]+)\.(?:[0-9]+|batch|extern|interactive)")
_MAX_PROCESSES = 2000
# These two cost some milliseconds each.
_MAX_CURVES, _MAX_POSTMORTEMS = 64, 16


class JobReports:
    """For one request."""

    def __init__(self, connection: sa.Connection, nodes: Sequence[Node], settings: Settings, now: float) -> None:
        self._connection, self._settings, self._now = connection, settings, now
        self._running = defaultdict[str, list[tuple[Node, Device, Process]]](list)  # by Slurm's number or pod's name
        self._silent_s = {node.name: now - node.state.last_seen for node in nodes if not node.is_up(now)}
        for node in nodes:
            for device, process in listed_processes(node) if node.is_up(now) else ():
                if name := process.identity.slurm_job or process.identity.pod:
                    self._running[name].append((node, device, process))

    def report(self, id: str) -> JobReport:
        report = self.report_without_curves(id)
        if not report.tasks:
            self._add_curves(report)
        return report

    def report_without_curves(self, id: str) -> JobReport:
        id = step[1] if (step := _SLURM_STEP.fullmatch(id)) else id
        namespace, _, name = id.rpartition("/")
        parts = find_jobs(self._connection, name) or list(self._parts_from_processes(name))
        by_key = defaultdict[str, list[JobPart]](list)
        for part in parts:
            if not namespace or part.record.job.namespace == namespace:
                by_key[part.record.job.key].append(part)
        tasks = [own for own in by_key.values() if any(is_part_of_slurm_job(p.record.job.slurm_alias, id) for p in own)]
        if tasks:
            report = report_on_array(id, [self._report(own) for own in tasks[:MAX_TASKS]])
            if len(tasks) > MAX_TASKS or len(parts) == MAX_RECORDS:
                report.notes.append("It has more tasks than a report can hold, so only the latest are counted.")
            return report
        named = {
            key: own
            for key, own in by_key.items()
            if any(name in (p.record.job.slurm_job, p.record.job.slurm_alias, p.record.job.pod) for p in own)
        }
        if len(named) > 1:
            raise RequestError(409, f"Several jobs have this name: {some_of(sorted(named), 8)}. Give one of these.")
        if not named:
            raise RequestError(
                404,
                f"No Slurm job or pod '{id}' is on record. It may not have started, may have had no GPU, or may be "
                "past retention. `gpuroom usage --by job` lists the recent ones.",
                "unknown_job",
            )
        return self._report(*named.values())

    def _report(self, all_parts: list[JobPart]) -> JobReport:
        parts = latest_run(all_parts)
        job, start = parts[0].record.job, min(part.record.started_at for part in parts)
        running = [
            process_view(node.name, device, process, node.state.taken_at, simulated=node.state.simulated)
            for node, device, process in self._running.get(job.slurm_job or job.pod or "", ())[:_MAX_PROCESSES]
            if job.slurm_job or process.identity.namespace == job.namespace
        ]
        running_ids = {process.id for process in running}  # A process can leave its GPU and come back.
        ended = [e for e in self._endings(job) if e.ending.ended_at >= start and e.ending.process.id not in running_ids]
        report = report_on_job(parts, [*map(view_of_ended, ended), *running], self._death(ended), self._now)
        self._note_silent_nodes(report, parts)
        if len(parts) < len(all_parts):
            report.notes.append("An earlier job had the same name or number. This report is about the latest one.")
        if self._settings.hide_commands:  # also for jobs stored before this setting was turned on
            report.name = None
        return report

    def _note_silent_nodes(self, report: JobReport, parts: list[JobPart]) -> None:
        """A job's own records come only once a minute. The reports of its nodes show much sooner that they stopped."""
        names = {part.node for part in parts if not part.record.ended}
        silent = sorted(names & self._silent_s.keys())
        if report.state != "running" or not silent:
            return
        since = format_duration(min(self._silent_s[name] for name in silent))
        if len(silent) == len(names):
            report.state, report.outcome = "unknown", f"no report about it for {since}"
        else:
            report.notes.insert(
                0, f"No report has come from {some_of(silent, 8)} for {since}, so its figures there are old."
            )

    def _endings(self, job: ScheduledJob) -> list[Ended]:
        found = endings_of_job(self._connection, job, _MAX_PROCESSES)
        for each in found if self._settings.hide_commands else ():
            drop_commands(each.ending)
        return found

    def _death(self, newest_first: list[Ended]) -> Death | None:
        """The process whose error was seen, or else the first whose recording points to an OOM."""
        ids = [each.ending.process.id for each in newest_first]
        queries = (sa.select(ooms.c.id).where(ooms.c.id.in_(some)) for some in in_chunks(ids))
        noted = {id for query in queries for id in self._connection.scalars(query)}
        suspects = [
            e.ending for e in newest_first if e.ending.process.id in noted or e.ending.process.identity.claim_id
        ]
        deaths = []
        for ending in sorted(suspects, key=lambda each: not each.logged_oom)[:_MAX_POSTMORTEMS]:
            end = end_of_process(self._connection, ending.process.id, hide_commands=self._settings.hide_commands)
            if end and is_gpu_oom((view := end.view()).cause) and view.state in (None, "failed"):
                deaths.append(Death(view, end.postmortem()))
        return min(deaths, key=lambda death: death.job.state is None, default=None)

    def _parts_from_processes(self, name: str) -> Iterator[JobPart]:
        """An older agent sends no records of jobs. Its processes still give the times and the peaks."""
        seen = [
            (node.name, device, process, node.state.taken_at, False, node.state.simulated)
            for node, device, process in self._running.get(name, ())
        ]
        for job in (ScheduledJob(slurm_job=name), ScheduledJob(pod=name)):
            ended = endings_of_job(self._connection, job, _MAX_PROCESSES)
            seen += [(e.node, e.ending.device, e.ending.process, e.ending.ended_at, True, e.simulated) for e in ended]
        for node_name, device, process, at, has_ended, simulated in seen:
            if own_job := scheduled_job(process.identity):
                gpu = JobGpu(device, opened=True, peak_bytes=process.peak_bytes, seen_s=process.age_s)
                record = JobOnNode(process.id, own_job, max(0.0, at - process.age_s), at, [gpu], ended=has_ended)
                yield JobPart(node_name, record, simulated)

    def _add_curves(self, report: JobReport) -> None:
        if report.started_at is None or report.seen_at is None:
            return
        span = report.started_at.timestamp(), report.seen_at.timestamp()
        tier_s = history.tier_for(span, self._now, self._settings.retention)
        by_node = defaultdict[str, list[str]](list)
        for gpu in report.gpus[:_MAX_CURVES]:
            by_node[gpu.node].append(gpu.uuid or "")
        ratios: dict[tuple[str, str | None], dict[float, float]] = {}
        for node, uuids in by_node.items():
            for uuid, own in history.read_utilization(self._connection, node, uuids, span, tier_s).items():
                # A step that reaches beyond the job also holds the work of the job before or after it.
                ratios[node, uuid] = {at: value / 100 for at, value in own.items() if span[0] <= at <= span[1] - tier_s}
        set_curves(report, ratios)
        if len(report.gpus) > _MAX_CURVES:
            report.notes.append(f"The utilisation over time is that of its first {_MAX_CURVES} GPUs.")
