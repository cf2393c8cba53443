"""The report on a Slurm job or a pod, from its records on each node and from its processes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce

from msgspec import Struct, structs

from gpuroom_core.job_report.advice import advise
from gpuroom_core.job_report.exits import describe_exit
from gpuroom_core.job_report.gpus import PARTLY_WATCHED, gpu_view, mean, set_gpus
from gpuroom_core.jobs import completed_job
from gpuroom_core.text import counted, some_of
from gpuroom_core.units import DAY_S, MINUTE_S, format_duration
from gpuroom_core.wire.api import EndedJob, Postmortem, ProcessView, to_datetime
from gpuroom_core.wire.job_report import JobReport, JobSummary
from gpuroom_core.wire.report import JobGpu, JobOnNode

# A running job's record comes every minute.
_SILENT_AFTER_S = 3 * MINUTE_S
_SAME_RUN_S = MINUTE_S
# Without the prolog, a Slurm job is seen only while one of its steps runs.
_LONGEST_PAUSE_S = 7 * DAY_S
_MAX_NAMES = 8


class JobPart(Struct):
    node: str
    record: JobOnNode
    simulated: bool


class Death(Struct):
    """The post-mortem of a process that has died of GPU memory."""

    job: EndedJob
    postmortem: Postmortem


def latest_run(parts: Sequence[JobPart]) -> list[JobPart]:
    """A pod's name is used again, and a Slurm job can be started again under its number."""
    run: list[JobPart] = []
    for part in sorted(parts, key=lambda part: -part.record.seen_at):
        record, latest = part.record, run[0].record.job if run else part.record.job
        if None not in (counts := {record.job.restart_count, latest.restart_count}) and len(counts) > 1:
            continue
        may_pause = record.job.slurm_job and record.exit is None and record.job.user == latest.user
        start = min((each.record.started_at for each in run), default=0.0)
        if start - record.seen_at > (_LONGEST_PAUSE_S if may_pause else _SAME_RUN_S):
            break
        run.append(part)
    return run


def report_on_job(parts: Sequence[JobPart], processes: list[ProcessView], death: Death | None, now: float) -> JobReport:
    """`parts` are those of one run. The curves are left for `set_curves`."""
    records = [part.record for part in parts]
    job = reduce(completed_job, (record.job for record in records))
    start, seen_at = min(record.started_at for record in records), max(record.seen_at for record in records)
    report = JobReport(id=job.id, kind="slurm_job" if job.slurm_job else "pod", title=job.title, state="running")
    report.name, report.user, report.account, report.namespace = job.name, job.user, job.account, job.namespace
    report.started_at, report.seen_at = to_datetime(start), to_datetime(seen_at)
    report.duration_seconds, report.simulated = round(seen_at - start, 1), any(part.simulated for part in parts)
    report.processes = sorted(processes, key=lambda each: (each.node, each.local_rank or 0, each.gpu, each.started_at))

    by_gpu = defaultdict[tuple[str, str], list[JobGpu]](list)
    for part in parts:
        for gpu in part.record.gpus:
            by_gpu[part.node, gpu.device.uuid].append(gpu)
    set_gpus(report, (gpu_view(node, own, seen_at - start) for (node, _), own in by_gpu.items()))

    exit = next((record.exit for record in records if record.exit), None)
    if exit or all(record.ended for record in records):
        report.ended_at = report.seen_at
        report.state, report.outcome, report.exit_status = describe_exit(exit, death.job if death else None)
    elif now - seen_at > _SILENT_AFTER_S:
        report.state, report.outcome = "unknown", f"no report about it for {format_duration(now - seen_at)}"
    if death and report.state not in ("finished", "time_limit", "cancelled", "requeued"):
        report.cause, report.why = death.job.cause, death.postmortem.summary
        report.why_process_id = death.job.process.id if death.job.process else None
        report.advice = death.postmortem.suggestions[:3]
    report.exporter = next(filter(None, (record.exporter for record in records)), None)
    report.notes = list(_notes(report, parts))
    if (nodes := len({part.node for part in parts})) < (job.node_count or 0):
        seen = f"It has {job.node_count} nodes, but gpuroom has seen it on only {counted(nodes, 'node')}"
        report.is_partial, report.notes = True, [f"{seen}, so there is no advice.", *report.notes]
    report.advice += advise(report, report.gpus)
    return report


def report_on_array(id: str, tasks: Sequence[JobReport]) -> JobReport:
    """One request serves all tasks, so the advice is that for the task that needed the most."""
    tasks = sorted(tasks, key=lambda task: (len(task.id), task.id))
    first, states = tasks[0], Counter(task.state for task in tasks)
    is_array = "_" in first.id
    title = f"Slurm array {id}" if is_array else f"heterogeneous Slurm job {id}"
    state = next((state for state in ("running", "unknown", "failed") if state in states), None)
    report = JobReport(
        id=id, kind="slurm_array", title=title, state=state or (first.state if len(states) == 1 else "ended")
    )
    report.outcome = ", ".join(f"{count} {state.replace('_', ' ')}" for state, count in states.most_common())
    report.name, report.user, report.account, report.simulated = first.name, first.user, first.account, first.simulated
    report.started_at = start = min(filter(None, (task.started_at for task in tasks)))
    report.seen_at = seen_at = max(filter(None, (task.seen_at for task in tasks)))
    report.ended_at = seen_at if all(task.ended_at for task in tasks) else None
    report.duration_seconds = round((seen_at - start).total_seconds(), 1)
    report.gpu_count = sum(task.gpu_count for task in tasks)
    report.unused_gpu_count = sum(task.unused_gpu_count for task in tasks)
    report.peak_bytes = max((task.peak_bytes for task in tasks if task.peak_bytes is not None), default=None)
    report.utilization_ratio = mean(task.utilization_ratio for task in tasks)
    report.is_partial, report.exporter = any(task.is_partial for task in tasks), first.exporter
    names = JobSummary.__struct_fields__
    report.tasks = [JobSummary(**{name: structs.asdict(task)[name] for name in names}) for task in tasks]
    if died := [task.id for task in tasks if task.why]:
        report.advice = [
            f"Out of GPU memory: {some_of(died, _MAX_NAMES)}. `gpuroom job {died[0]}` says what to change."
        ]
    elif is_array and all(task.peak_bytes or task.unused_gpu_count == task.gpu_count for task in tasks):
        most_gpus = max(tasks, key=lambda task: task.gpu_count - task.unused_gpu_count)
        peak_bytes = report.peak_bytes
        gpus = [structs.replace(gpu, peak_bytes=peak_bytes) for gpu in most_gpus.gpus]
        report.advice = advise(structs.replace(report, duration_seconds=most_gpus.duration_seconds), gpus)
    report.notes = [f"`gpuroom job {first.id}` shows one of them. One that has not started is not listed."]
    report.notes += [PARTLY_WATCHED] * report.is_partial
    return report


def _notes(report: JobReport, parts: Sequence[JobPart]) -> Iterator[str]:
    def places(condition: str) -> str:
        return some_of([f"{gpu.node} GPU {gpu.label}" for gpu in report.gpus if getattr(gpu, condition)], _MAX_NAMES)

    if report.exporter:
        yield f"The figures come from {report.exporter}, which shows no processes, and misses short peaks."
    if shared := places("shared"):
        yield f"It shared {shared} with another job, so the utilisation there is not its own alone."
    if not any(gpu.given for gpu in report.gpus):
        yield "gpuroom could not find out which GPUs it was given, so it lists only those that the job has opened."
    elif others := [f"{gpu.node} GPU {gpu.label}" for gpu in report.gpus if not gpu.given]:
        yield f"It used {some_of(others, _MAX_NAMES)}, which it is not known to have been given."
    if report.is_partial:
        yield PARTLY_WATCHED
    if report.kind == "slurm_job" and report.ended_at and not any(part.record.exit for part in parts):
        yield (
            "Its exit status is unknown, and it may only be between two steps. Both need gpuroom's prolog and epilog, "
            "which the cluster's admin can install."
        )
