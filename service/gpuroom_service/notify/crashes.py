"""Word a notification by how its job has ended. That is done late, because the two reports of an end come apart."""

import sqlalchemy as sa
from msgspec import structs

from gpuroom_core.alerts.finding import name_process
from gpuroom_core.postmortem.outcome import is_gpu_oom
from gpuroom_core.text import printable
from gpuroom_core.wire import alert_api, api
from gpuroom_service.cluster.job_ends import JobEnd, end_of_process, end_of_run
from gpuroom_service.notify.notification import Notification
from gpuroom_service.store.endings import find_endings

_MAX_CANDIDATES = 16


def with_verdict(connection: sa.Connection, notification: Notification, *, hide_commands: bool) -> Notification | None:
    """None if it was about a death, and the job turns out not to have died of GPU memory."""
    alert = notification.alert
    for end in _candidates(connection, notification, hide_commands=hide_commands):
        job = end.view()
        is_own = alert.kind != "job_died" and job.process is not None and job.process.id == alert.process_id
        if job.state in ("cancelled", "finished") or (alert.kind == "job_died" and job.state == "retried"):
            continue
        if is_gpu_oom(job.cause) or (is_own and job.state == "failed"):
            return _worded(notification, end, job)
        if is_own and job.cause == "full_but_level":
            doubt = "The job has ended while the GPU was nearly full. Whether it finished or crashed is not known."
            alert = structs.replace(alert, summary=f"{alert.summary} {doubt}")
    return None if alert.kind == "job_died" else structs.replace(notification, alert=alert, needs_verdict=False)


def _candidates(connection: sa.Connection, notification: Notification, *, hide_commands: bool) -> list[JobEnd]:
    alert = notification.alert
    process_ids = [alert.process_id] if alert.process_id else []
    if alert.kind == "near_oom":  # It names the largest process, but any job on a full GPU can be the one that dies.
        endings = (each.ending for each in find_endings(connection, {"node": alert.node}, 0, _MAX_CANDIDATES))
        process_ids += [e.process.id for e in endings if e.device.uuid == alert.uuid and _is_during(e.ended_at, alert)]
    ends = [end_of_process(connection, id, hide_commands=hide_commands) for id in dict.fromkeys(process_ids)]
    if alert.kind == "job_died" and not process_ids:
        ends = [end_of_run(connection, id, hide_commands=hide_commands) for id in alert.claim_ids]
    return list(filter(None, ends))


def _is_during(ended_at: float, alert: alert_api.AlertView) -> bool:
    """The node's clock, even when corrected, can be a little behind."""
    return ended_at >= alert.started_at.timestamp() - 2


def _worded(notification: Notification, end: JobEnd, job: api.EndedJob) -> Notification:
    postmortem, alert = end.postmortem(), notification.alert
    name = name_process(end.ending.process.identity) if end.ending else f"A job of {job.user or 'an unknown user'}"
    name = f"Job {job.id} of {job.user}" if job.id and job.user else name
    place = f"{job.node or alert.node}{f' GPU {labels}' if (labels := ','.join(job.gpu_labels)) else ''}"
    what = "ended on a full GPU" if job.state is None else "died" if alert.kind == "job_died" else "crashed"
    sentences = [
        "[simulated]" if job.simulated else "",
        f"{name} {what}, on {place}. Verdict: {postmortem.verdict} ({postmortem.confidence} confidence).",
        printable(postmortem.summary, 450),
        "`--retry` starts it again." if job.state == "retried" else "",
        f"Command: {printable(job.command, 120)}" if job.command else "",
    ]
    action = printable(next(iter(postmortem.suggestions), "`gpuroom why` has the evidence."), 250)
    alert = structs.replace(alert, summary=" ".join(filter(None, sentences)), action=action, oom_in_seconds=None)
    if alert.kind == "job_died" and job.process:
        alert = structs.replace(alert, pid=job.process.pid, process_id=job.process.id, uuid=job.process.uuid)
        alert.gpu, alert.gpu_label = job.process.gpu, job.process.gpu_label
    alert.simulated |= job.simulated
    return structs.replace(notification, alert=alert, needs_verdict=False, crash=postmortem.verdict)
