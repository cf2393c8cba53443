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


class Alerts(Struct):
    alerts: list[AlertView]
    next_offset: int | None = None


class SilenceRequest(Struct, omit_defaults=True):
    """Every field that is given must match. `node` and `user` may hold `*`."""

    duration: Name = "2h"
    kind: Kind | None = None
    node: Name | None = None
    gpu: Small | None = None
    user: Name | None = None
    comment: Text = ""


class Silence(Struct):
    id: str
    kind: AnyKind | None
    node: str | None
    gpu: int | None
    user: str | None
    comment: str
    created_by: str
    expires_at: datetime


class Silences(Struct):
    silences: list[Silence]
    next_offset: int | None = None


class RouteTest(Struct):
    route: str
    delivered: bool
    error: str | None


class RouteTests(Struct):
    routes: list[RouteTest]
