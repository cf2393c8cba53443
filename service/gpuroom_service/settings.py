"""Everything that can be set on a server. The command line builds this from flags, environment and config files."""

import hashlib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from gpuroom_core.addresses import is_loopback
from gpuroom_core.alerts.finding import Finding
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.units import DAY_S, HOUR_S
from gpuroom_core.wire.api import DEFAULT_PORT
from gpuroom_core.wire.report import ScheduledJob
from gpuroom_core.wire.values import Role, Severity, severity_rank

Channel = Literal["webhook", "alertmanager", "apprise"]


class AlertRoute(Struct, frozen=True):
    """A destination for alerts, with filters for which alerts it gets."""

    channel: Channel
    url: str
    name: str | None = None
    min_severity: Severity = "warning"
    kinds: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    to_owner: bool = False
    owner_pattern: str | None = None
    repeat_s: float = 4 * HOUR_S
    accounts: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    timeout_s: float = 30.0

    @property
    def label(self) -> str:
        """The route's name in the database, logs and metrics. The URL is not used there, because it may be a secret."""
        return self.name or f"{self.channel}-{hashlib.sha256(self.url.encode()).hexdigest()[:6]}"

    def recipients_of(self, node: str, finding: Finding) -> list[str]:
        """The owners who are told. An empty name stands for the route's own address."""
        return (self._owners_of(finding) if self.to_owner else [""]) if self._takes(node, finding) else []

    def _takes(self, node: str, finding: Finding) -> bool:
        return (
            severity_rank(finding.severity) >= severity_rank(self.min_severity)
            and (not self.kinds or finding.kind in self.kinds)
            and (not self.nodes or _matches(node, self.nodes))
            and (not self.users or any(map(self.takes_user, finding.users)))
            and (not (self.accounts or self.namespaces) or any(map(self.takes_job, finding.jobs)))
        )

    def takes_user(self, user: str) -> bool:
        return not self.users or _matches(user, self.users)

    def takes_job(self, job: ScheduledJob) -> bool:
        """A group can have both an account and a namespace, but a job has only one of them."""
        return _matches(job.account, self.accounts) or _matches(job.namespace, self.namespaces)

    def _owners_of(self, finding: Finding) -> list[str]:
        """The users whom a route to owners tells. A group's route does not tell their neighbours on the GPU."""
        in_group = {job.user for job in finding.jobs if self.takes_job(job)}
        is_for_all = not (self.accounts or self.namespaces)
        return [user for user in finding.users if self.takes_user(user) and (is_for_all or user in in_group)]


def _matches(name: str | None, patterns: tuple[str, ...]) -> bool:
    return name is not None and any(fnmatchcase(name, pattern) for pattern in patterns)


class Retention(Struct, frozen=True):
    seconds_s: float = 6 * HOUR_S
    minutes_s: float = 30 * DAY_S
    hours_s: float = 396 * DAY_S
    processes_s: float = 30 * DAY_S
    max_processes: int = 200_000


class Settings(Struct):
    data_folder: Path
    database_url: str | None = None
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    access: Literal["auto", "open", "token"] = "auto"
    public_url: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    tls_cert: str | None = None
    tls_key: str | None = None
    fixed_tokens: dict[str, Role] = {}  # not in the database: tokens from the environment, and the local token
    routes: tuple[AlertRoute, ...] = ()
    owners: dict[str, str] = {}
    policy: AlertPolicy = field(default_factory=AlertPolicy)
    retention: Retention = field(default_factory=Retention)
    hide_commands: bool = False
    process_metrics_per_gpu: int = 16

    @property
    def is_open(self) -> bool:
        """Whether a caller that does not come through a proxy may read and claim without a token."""
        return self.access == "open" or (self.access == "auto" and is_loopback(self.host))

    @property
    def own_url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"{'https' if self.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{self.port}"

    @property
    def external_url(self) -> str:
        return (self.public_url or self.own_url).rstrip("/")
