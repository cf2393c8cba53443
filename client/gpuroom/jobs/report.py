"""`job ID`: the report on a job in this user's list."""

import contextlib
import time

from gpuroom.backends.api_client import ApiClient
from gpuroom.backends.chooser import BackendChooser
from gpuroom.config.loading import node_name
from gpuroom.config.schema import ConfigFile
from gpuroom.jobs.explaining import explain_listed_job
from gpuroom.jobs.records import ListedJob
from gpuroom.jobs.store import JobStore
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.errors import GpuroomError
from gpuroom_core.job_report.advice import advise
from gpuroom_core.job_report.gpus import PARTLY_WATCHED, gpu_view, set_curves, set_gpus
from gpuroom_core.postmortem.outcome import is_gpu_oom
from gpuroom_core.wire import api
from gpuroom_core.wire.job_report import JobReport
from gpuroom_core.wire.report import Device, JobGpu

_HISTORY_TIMEOUT_S = 3
_HISTORY_POINTS = 400


def report_on_listed_job(config: ConfigFile, store: JobStore, job: ListedJob) -> JobReport:
    report = JobReport(id=job.id, kind="job", title=f"job {job.id}", state=job.state, outcome=job.outcome)
    report.name, report.user, report.exit_status = job.shown_command, my_name(), job.exit_status
    if job.state == "waiting" or job.started_at is None:
        return report
    run_time_s, node = job.run_time_s(time.time()), node_name(config)
    report.started_at, report.duration_seconds = api.to_datetime(job.started_at), run_time_s and round(run_time_s, 1)
    report.ended_at = None if job.ended_at is None or job.state == "running" else api.to_datetime(job.ended_at)
    # An earlier release has recorded only the GPUs' names and the highest peak.
    gpus = job.gpu_use or [_unmeasured_gpu(uuid, label) for uuid, label in job.gpus.items()]
    # A running job saves its figures only now and then.
    watched_s = max((gpu.seen_s for gpu in gpus), default=0) if job.state == "running" else run_time_s or 0
    set_gpus(report, (gpu_view(node, [gpu], watched_s) for gpu in gpus))
    report.notes += [PARTLY_WATCHED] * report.is_partial
    report.peak_bytes, report.cause = job.peak_bytes, job.cause
    if is_gpu_oom(job.cause):
        with contextlib.closing(BackendChooser(config)) as chooser:
            postmortem = explain_listed_job(chooser, store, job)[0]
        report.why, report.advice = postmortem.summary, postmortem.suggestions[:3]
    report.advice += advise(report, report.gpus)
    try:
        _add_curves(ApiClient(config, timeout_s=_HISTORY_TIMEOUT_S), report, job.started_at)
    except GpuroomError:
        report.notes.append("The utilisation over time needs a server that knows this node, such as `gpuroom up`.")
    if any(gpu.shared for gpu in report.gpus):
        report.notes.append("It shared a GPU with another job, so the utilisation there is not its own alone.")
    return report


def _unmeasured_gpu(uuid: str, label: str) -> JobGpu:
    index, _, mig_index = label.partition(":")
    return JobGpu(Device(uuid, int(index), mig_index=int(mig_index) if mig_index else None), given=True)


def _add_curves(client: ApiClient, report: JobReport, started_at: float) -> None:
    since, until = (api.to_datetime(at).isoformat() for at in (started_at, started_at + (report.duration_seconds or 0)))
    ratios = {}
    for gpu in report.gpus:
        query = {"gpu": gpu.uuid, "since": since, "until": until, "points": _HISTORY_POINTS}
        points = client.call("GET", "history", api.History, query=query).points
        ratios[gpu.node, gpu.uuid] = {
            point.time.timestamp(): point.utilization_ratio for point in points if point.utilization_ratio is not None
        }
    set_curves(report, ratios)
