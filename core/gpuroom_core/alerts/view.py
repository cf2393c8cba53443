"""Show an alert as the API's body."""

import hashlib

from gpuroom_core.alerts.finding import Alert
from gpuroom_core.wire.alert_api import AlertView
from gpuroom_core.wire.api import to_datetime


def alert_id(node: str, alert: Alert) -> str:
    return hashlib.blake2b(f"{node}/{alert.finding.key}/{alert.started_at}".encode(), digest_size=8).hexdigest()


def alert_view(node: str, alert: Alert, *, simulated: bool, silenced: bool = False) -> AlertView:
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
        summary=f"[simulated] {finding.summary}" if simulated else finding.summary,
        action=finding.action,
        started_at=to_datetime(alert.started_at),
        oom_in_seconds=finding.oom_in_s,
        silenced=silenced,
        simulated=simulated,
        claim_ids=list(finding.claimed_bytes),
        job=job.id if job else None,
        account=job.account if job else None,
        namespace=job.namespace if job else None,
    )
