"""A notification for one route, and the labels, texts and links that all channels use."""

from datetime import datetime
from urllib.parse import quote

from msgspec import Struct

from gpuroom_core.alerts.finding import PER_PROCESS_KINDS
from gpuroom_core.wire.alert_api import AlertView


class Notification(Struct):
    """Outbox format 1."""

    alert: AlertView
    ended_at: datetime | None = None
    owner: str | None = None  # the user to notify, on a route to owners
    needs_verdict: bool = False  # how the job has ended is looked up just before it is sent
    crash: str | None = None  # the verdict, if the job has died

    @property
    def status(self) -> str:
        return "resolved" if self.ended_at else "firing"


class DeliveryError(Exception):
    """Its text never contains the URL, which is often a secret."""

    def __init__(self, cause: str, *, permanent: bool = False) -> None:
        super().__init__(cause)
        self.permanent = permanent


def alertname(kind: str) -> str:
    return "Gpuroom" + kind.title().replace("_", "")


def labels(alert: AlertView) -> dict[str, str]:
    names = {
        "alertname": alertname(alert.kind),
        "kind": alert.kind,
        "severity": alert.severity,
        "node": alert.node,
        "gpu": alert.gpu_label or "",
        "user": alert.user or "",
    }
    # Prometheus uses the label `job` for its own purpose.
    job = alert.job if alert.kind == "idle_allocation" else None
    optional = {"account": alert.account, "namespace": alert.namespace, "job_id": job}
    names |= {name: value for name, value in optional.items() if value}
    if alert.kind in (*PER_PROCESS_KINDS, "job_died") and alert.pid:
        names["pid"] = str(alert.pid)
    return names | {"simulated": "true"} if alert.simulated else names


def annotations(notification: Notification, external_url: str) -> dict[str, str]:
    alert = notification.alert
    texts = {"summary": alert.summary, "description": alert.action, "link": link(alert, external_url)}
    if alert.oom_in_seconds is not None:
        texts["oom_in_seconds"] = f"{alert.oom_in_seconds:.0f}"
    return texts | {"crash": notification.crash} if notification.crash else texts


def link(alert: AlertView, external_url: str) -> str:
    """Link to the most specific page. A process's page shows its post-mortem after it ends."""
    if alert.process_id:
        return f"{external_url}/#/process/{quote(alert.process_id, safe='')}"
    if alert.kind == "job_died" and alert.claim_ids:
        return f"{external_url}/#/run/{quote(alert.claim_ids[0], safe='')}"
    if alert.kind == "idle_allocation" and alert.job:
        return f"{external_url}/#/job/{quote(alert.job, safe='')}"
    if alert.gpu_label:
        return f"{external_url}/#/gpu/{quote(alert.node, safe='')}/{quote(alert.gpu_label, safe='')}"
    return f"{external_url}/#/alerts"
