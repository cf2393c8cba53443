"""The REST API's bodies about alerts, silences and their delivery."""

from datetime import datetime

from msgspec import Struct

from gpuroom_core.wire.report import Name, Small, Text
from gpuroom_core.wire.values import AnyKind, AnySeverity, Kind


class AlertView(Struct):
    id: str
    kind: AnyKind
    severity: AnySeverity
    node: str
    gpu: int | None
    gpu_label: str | None
    uuid: str | None
    user: str | None
    pid: int | None
    process_id: str | None
    summary: str
    action: str
    started_at: datetime
    oom_in_seconds: float | None
    silenced: bool
    simulated: bool
    claim_ids: list[str] = []  # the claims that it concerns; if one job is at fault, its claim is first
    job: str | None = None  # the Slurm job or pod that it names, as `GET job` takes it
    account: str | None = None
    namespace: str | None = None
    users: list[str] = []  # everyone whose job it affects
    seen_at: datetime | None = None  # the time of its figures
    stale: bool = False  # those figures are no longer current, so there is no countdown
    snoozed_by: list[str] = []

    @property
    def short_id(self) -> str:
        """The commands show this, and take any start of an id."""
        return self.id[:8]


class Alerts(Struct):
    alerts: list[AlertView]
    next_offset: int | None = None


class SentMessage(Struct):
    """What one recipient was told about one alert. A reminder counts as the same message again."""

    route: str
    recipient: str | None  # null for a route that has only one
    status: str  # the severity that it was told, or "resolved"
    result: str  # of the last attempt: sent, failed, refused, unconfirmed or silenced; before that, waiting
    error: str | None
    count: int  # how often it was delivered
    first_sent_at: datetime | None
    last_tried_at: datetime | None


class PastAlert(AlertView, kw_only=True):
    """An alert of the history. It may still be firing."""

    highest_severity: AnySeverity
    ended_at: datetime | None
    end_cause: str | None  # later releases can add values
    crash: str | None  # the verdict, if a job has died
    messages: list[SentMessage]


class AlertHistory(Struct):
    alerts: list[PastAlert]
    since: datetime
    until: datetime
    next_offset: int | None = None


class SilenceRequest(Struct, omit_defaults=True):
    """Every field that is given must match. `node` and `user` may hold `*`."""

    duration: Name = "2h"
    kind: Kind | None = None
    node: Name | None = None
    gpu: Small | None = None  # a card, with all of its MIG instances
    user: Name | None = None
    comment: Text = ""
    gpu_label: Name | None = None  # one MIG instance, such as "0:1"
    alert_id: Name | None = None


class Silence(Struct):
    id: str
    kind: AnyKind | None
    node: str | None
    gpu: int | None
    user: str | None
    comment: str
    created_by: str
    expires_at: datetime
    gpu_label: str | None = None
    alert_id: str | None = None
    snoozed_severity: AnySeverity | None = None  # only for a snooze, which does not cover a higher severity


class Silences(Struct):
    silences: list[Silence]
    next_offset: int | None = None


class SilencePreview(Struct):
    alerts: list[AlertView]  # the first few of those that it matches now
    count: int
    remarks: list[str]  # such as a node name that the server does not know


class SnoozeRequest(Struct, omit_defaults=True):
    duration: Name = "2h"
    user: Name | None = None  # an admin must give it; for anyone else it must be their own name


class Viewer(Struct):
    users: list[str]  # whose alerts the caller may snooze; empty if the server cannot tell


class DeliveryFailure(Struct):
    route: str
    recipient: str | None
    error: str
    since: datetime
    unsent: int


class Delivery(Struct):
    routes: list[str]
    failures: list[DeliveryFailure]  # the first 100
    failure_count: int


class RouteTest(Struct):
    route: str
    delivered: bool
    error: str | None
    skipped: bool = False  # it goes to owners, and no user was named


class RouteTests(Struct):
    routes: list[RouteTest]
