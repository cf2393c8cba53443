"""Show an alert as it is known at one moment: current, old, or ended."""

import hashlib

from msgspec import structs

from gpuroom_core.alerts.finding import Alert, EndCause
from gpuroom_core.alerts.sentences import Words, word_finding
from gpuroom_core.units import format_duration
from gpuroom_core.wire.alert_api import AlertView
from gpuroom_core.wire.api import to_datetime
from gpuroom_core.wire.report import REPORT_EVERY_S

_OLD_AFTER_S = 3 * REPORT_EVERY_S
_NODE_DOWN_ACTION = (
    "Check the machine and its gpuroom agent. If it is gone for good, run `gpuroom forget` with its name."
)
_END_CAUSES: dict[EndCause, str] = {
    "recovered": "the fault is no longer found",
    "process_left": "a process has ended or left the GPU",
    "claim_ended": "a claim that it names has ended",
    "job_left": "the job has ended",
    "gpu_removed": "the node no longer lists the GPU",
    "other_owner": "another user's job now causes it, and that is a new alert",
    "node_removed": "an admin has removed the node",
    "unknown": "",
}


def alert_id(node: str, alert: Alert) -> str:
    return hashlib.blake2b(f"{node}/{alert.finding.key}/{alert.started_at}".encode(), digest_size=8).hexdigest()


def is_stale(alert: Alert, now: float) -> bool:
    """Whether its figures are old: its node is silent, a reading is missing, or the fault has paused."""
    return alert.finding.kind != "node_down" and now - alert.seen_at > _OLD_AFTER_S


def alert_view(node: str, alert: Alert, now: float, *, simulated: bool) -> AlertView:
    finding, age_s = alert.finding, max(0.0, now - alert.seen_at)
    if finding.kind == "node_down":
        words = Words(f"{node} has sent no report for {format_duration(age_s)}.", _NODE_DOWN_ACTION)
        return view_with_words(node, alert, words, simulated=simulated)
    if is_stale(alert, now):
        summary, action = word_in_past(node, alert)
        words = Words(
            f"Last seen {format_duration(age_s)} ago: {summary}", f"Check first whether this is still so. {action}"
        )
        return structs.replace(view_with_words(node, alert, words, simulated=simulated), stale=True)
    if finding.oom_in_s is not None:
        finding = structs.replace(finding, oom_in_s=max(0.0, finding.oom_in_s - age_s))
    view = view_with_words(node, alert, word_finding(finding, node), simulated=simulated)
    view.oom_in_seconds = finding.oom_in_s
    return view


def word_end(node: str, alert: Alert, ended_at: float, cause: EndCause) -> str:
    if alert.finding.kind == "node_down" and cause == "recovered":
        return f"{node} has reported again, after {format_duration(max(0.0, ended_at - alert.seen_at))} with no report."
    reason = f", because {_END_CAUSES[cause]}" if _END_CAUSES[cause] else ""
    if cause == "process_left" and alert.finding.pid and not alert.job_left_at:
        reason = f", because PID {alert.finding.pid} has ended or left the GPU"
    duration = format_duration(max(0.0, ended_at - alert.started_at))
    return f"Over after {duration}{reason}. Before that: {word_in_past(node, alert).summary}"


def view_with_words(node: str, alert: Alert, words: Words, *, simulated: bool) -> AlertView:
    finding, job = alert.finding, alert.finding.job
    return AlertView(
        id=alert_id(node, alert),
        kind=finding.kind,
        severity=finding.severity,
        node=node,
        gpu=finding.gpu,
        gpu_label=finding.gpu_label,
        uuid=finding.uuid,
        user=finding.user,
        pid=finding.pid,
        process_id=finding.process_id,
        summary=f"[simulated] {words.summary}" if simulated else words.summary,
        action=words.action,
        started_at=to_datetime(alert.started_at),
        oom_in_seconds=None,
        silenced=False,
        simulated=simulated,
        claim_ids=list(finding.claimed_bytes),
        job=job.id if job else None,
        account=job.account if job else None,
        namespace=job.namespace if job else None,
        users=list(finding.users),
        seen_at=to_datetime(alert.seen_at),
    )


def word_in_past(node: str, alert: Alert) -> Words:
    if alert.finding.kind == "node_down":
        return Words(f"{node} had stopped reporting.", _NODE_DOWN_ACTION)
    return word_finding(alert.finding, node, is_past=True)
