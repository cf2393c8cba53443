"""What a channel is given to send, and the labels, texts and links that all channels use."""

from collections.abc import Callable
from datetime import datetime
from typing import Literal, NamedTuple
from urllib.parse import quote

from msgspec import Struct

from gpuroom_core.alerts.finding import PER_PROCESS_KINDS
from gpuroom_core.wire.alert_api import AlertView
from gpuroom_service.settings import AlertRoute

# The fields of an alert that `labels` reads, and that can change while it fires.
LABEL_FIELDS = ("severity", "gpu_label", "user", "pid", "job", "account", "namespace")
_REFUSING_STATUSES = (400, 413, 422)


class Notification(Struct):
    """What one recipient is told about one alert."""

    alert: AlertView
    ended_at: datetime | None = None
    crash: str | None = None  # the verdict, if the job has died
    still_fires: bool = False  # it has ended only for this recipient
    replaces: AlertView | None = None  # what the recipient was told before

    @property
    def status(self) -> str:
        return "resolved" if self.ended_at else "firing"


class Destination(NamedTuple):
    route: AlertRoute
    url: str
    target: str
    external_url: str  # of this server, for links


class Message(NamedTuple):
    alert_count: int  # how many of the notifications it holds
    send: Callable[[], None]  # raises DeliveryError


class DeliveryError(Exception):
    """Its text never contains the URL, which is often a secret.

    `refused` means that this message is at fault, and `unconfirmed` that it may have arrived.
    """

    def __init__(
        self, cause: str, result: Literal["failed", "refused", "unconfirmed"] = "failed", retry_after_s: float = 0.0
    ) -> None:
        super().__init__(cause)
        self.result, self.retry_after_s = result, retry_after_s


def error_for_status(status: int, reason: str = "", retry_after_s: float = 0.0) -> DeliveryError:
    cause = f"the receiver answered HTTP {status}{f' ({reason})' if reason else ''}"
    if status == 504:  # A gateway has passed the message on, and has got no answer in time.
        return DeliveryError(cause, "unconfirmed")
    return DeliveryError(cause, "refused" if status in _REFUSING_STATUSES else "failed", retry_after_s)


def unconfirmed(timeout_s: float) -> DeliveryError:
    cause = f"no answer came within {timeout_s:g} s; if the receiver is only slow, raise the route's `timeout`"
    return DeliveryError(cause, "unconfirmed")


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
