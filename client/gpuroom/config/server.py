"""Turn the config and the flags of `serve` and `up` into a server's settings."""

import os
import re
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from gpuroom.config.loading import data_folder, secret_from_environment
from gpuroom.config.schema import ConfigFile, RetentionSection, RouteSection
from gpuroom.config.thresholds import build_policy, parse_key
from gpuroom_core.errors import GpuroomError
from gpuroom_core.units import HOUR_S, MINUTE_S, parse_duration_s
from gpuroom_core.wire.api import DEFAULT_PORT
from gpuroom_core.wire.values import Role
from gpuroom_service.settings import AlertRoute, Channel, Retention, Settings

_CHANNELS: tuple[Channel, ...] = ("webhook", "alertmanager", "apprise")
# These services cannot read the body of a webhook, so such a URL goes through Apprise.
_CHAT_URL = re.compile(
    r"(?!ht+ps?:)\w+://|https://(hooks\.slack(-gov)?\.com|discord(app)?\.com/api/webhooks)/", re.IGNORECASE
)
_ROLES: tuple[Role, ...] = ("user", "agent", "admin")


def database_url(config: ConfigFile, flag: str | None) -> str | None:
    return flag or secret_from_environment("GPUROOM_DB") or config.server.db


def build_settings(config: ConfigFile, webhooks: Sequence[str], db: str | None, **flags: Any) -> Settings:
    """`flags` are keys of the [server] section."""
    flags["public_url"] = flags.get("public_url") or os.environ.get("GPUROOM_PUBLIC_URL") or None
    server = structs.replace(config.server, **{key: value for key, value in flags.items() if value is not None})
    if server.tls_key and not server.tls_cert:
        raise GpuroomError("A TLS key needs its certificate: give --tls-cert too.")
    if server.public_url and not server.public_url.startswith(("http://", "https://")):
        raise GpuroomError("The public URL must start with http:// or https://.")
    if not webhooks and (webhook := secret_from_environment("GPUROOM_WEBHOOK")):
        webhooks = [webhook]
    sections = [*config.routes, *(RouteSection(webhook=url) for url in dict.fromkeys(webhooks))]
    return Settings(
        data_folder=data_folder(config),
        database_url=database_url(config, db),
        host=server.host,
        port=DEFAULT_PORT if server.port is None else server.port,
        access=server.access,
        public_url=server.public_url,
        allowed_hosts=server.allowed_hosts,
        tls_cert=server.tls_cert,
        tls_key=server.tls_key,
        fixed_tokens=_fixed_tokens(),
        routes=tuple(_route(section, bool(config.owners)) for section in sections),
        owners=config.owners,
        policy=build_policy(config.alerts),
        retention=_retention(config.retention),
        hide_commands=server.hide_commands,
        process_metrics_per_gpu=server.process_metrics_per_gpu,
    )


def _fixed_tokens() -> dict[str, Role]:
    given = [(secret, role) for role in _ROLES if (secret := secret_from_environment(f"GPUROOM_{role.upper()}_TOKEN"))]
    if len(dict(given)) < len(given):
        raise GpuroomError("Two of GPUROOM_AGENT_TOKEN, GPUROOM_USER_TOKEN and GPUROOM_ADMIN_TOKEN are the same.")
    return dict(given)


def _route(section: RouteSection, has_owners: bool) -> AlertRoute:
    given = [channel for channel in _CHANNELS if getattr(section, channel) is not None]
    if len(given) != 1:
        raise GpuroomError("In the config, each of [[routes]] needs one of `webhook`, `alertmanager` or `apprise`.")
    channel, to_owner = given[0], section.to_owner or section.owner_pattern is not None
    url = getattr(section, channel)
    if channel == "webhook" and _CHAT_URL.match(url):
        channel = "apprise"
    if to_owner and channel != "apprise":
        raise GpuroomError("In the config, only an `apprise` route can go to owners. Others carry the label `user`.")
    if to_owner and not (section.owner_pattern or has_owners):
        raise GpuroomError("In the config, a route with `to_owner` needs an `owner_pattern` or an [owners] table.")
    if section.owner_pattern is not None and "{user}" not in section.owner_pattern:
        raise GpuroomError('In the config, `owner_pattern` must hold {user}, as in "{user}@example.org".')
    repeat_s: float = MINUTE_S if channel == "alertmanager" else 4 * HOUR_S
    if section.repeat is not None and (repeat_s := parse_key("routes.repeat", section.repeat, parse_duration_s)) < 1:
        raise GpuroomError('In the config, `repeat` must be at least "1s". For next to no reminders, write "1y".')
    filters = (section.min_severity, section.kinds, section.nodes, section.users)
    delivery, groups = (to_owner, section.owner_pattern, repeat_s), (section.accounts, section.namespaces)
    route = AlertRoute(channel, url, section.name, *filters, *delivery, *groups)
    if section.timeout is None:
        return route
    if not 1 <= (timeout_s := parse_key("routes.timeout", section.timeout, parse_duration_s)) <= 5 * MINUTE_S:
        raise GpuroomError('In the config, the `timeout` of a route must be between "1s" and "5m".')
    return structs.replace(route, timeout_s=timeout_s)


def _retention(section: RetentionSection) -> Retention:
    given: dict[str, Any] = {
        f"{key}_s": parse_key(f"retention.{key}", value, parse_duration_s)
        for key in ("seconds", "minutes", "hours", "processes")
        if (value := getattr(section, key)) is not None
    }
    return Retention(**given, max_processes=section.max_processes or Retention().max_processes)
