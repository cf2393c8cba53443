"""Config format 1: what a config file may hold. Sizes, shares and durations are text, as people type them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from gpuroom_core.wire.values import AnyKind, Severity


class AgentSection(Struct):
    token: str | None = None
    managed: bool = False
    hide_commands: bool = False
    spool_size: str | None = None


class RunSection(Struct):
    probe: bool = True
    limit: bool = False
    notify: str | tuple[str, ...] = ()


class ServerSection(Struct):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    db: str | None = None
    access: Literal["auto", "open", "token"] = "auto"
    public_url: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    tls_cert: str | None = None
    tls_key: str | None = None
    hide_commands: bool = False
    process_metrics_per_gpu: Annotated[int, Meta(ge=0)] = 16


class RetentionSection(Struct):
    seconds: str | None = None
    minutes: str | None = None
    hours: str | None = None
    processes: str | None = None
    max_processes: Annotated[int, Meta(ge=1, le=10**9)] | None = None


class ThresholdKeys(Struct):
    near_oom: str | float | None = None
    near_oom_critical: str | float | None = None
    near_oom_resolve: str | float | None = None
    startup: str | None = None
    flat: str | None = None
    leak_horizon: str | None = None
    leak_critical: str | None = None
    idle_holder_size: str | None = None
    idle_holder_after: str | None = None
    stray_context_size: str | None = None
    stray_context_after: str | None = None
    idle_allocation_after: str | None = None
    node_down_after: str | None = None
    disabled: tuple[AnyKind, ...] | None = None


class OverrideSection(ThresholdKeys):
    node: str = "*"
    user: str | None = None


class AlertsSection(ThresholdKeys):
    overrides: tuple[OverrideSection, ...] = ()


class RouteSection(Struct):
    name: Annotated[str, Meta(pattern=r"^[\w.-]{1,64}$")] | None = None
    webhook: str | None = None
    alertmanager: str | None = None
    apprise: str | None = None
    min_severity: Severity = "warning"
    kinds: tuple[AnyKind, ...] = ()
    nodes: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    to_owner: bool = False
    owner_pattern: str | None = None
    repeat: str | None = None
    accounts: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    timeout: str | None = None


class ConfigFile(Struct):
    url: str | None = None
    token: str | None = None
    ca_file: str | None = None
    data: str | None = None
    user_data: str | None = None
    node: str | None = None
    run: RunSection = field(default_factory=RunSection)
    agent: AgentSection = field(default_factory=AgentSection)
    server: ServerSection = field(default_factory=ServerSection)
    retention: RetentionSection = field(default_factory=RetentionSection)
    alerts: AlertsSection = field(default_factory=AlertsSection)
    routes: tuple[RouteSection, ...] = ()
    owners: dict[str, str] = {}
