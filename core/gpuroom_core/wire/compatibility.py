"""Work with 512f7a3, which refuses request fields and values that it does not know.

Later versions accept both, and say so: a client sends VERSION_HEADER, and a server lists its `features`.
"""

from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct, structs

from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire import alert_api, api

VERSION_HEADER = "Gpuroom-Version"
ALERT_HISTORY = "alerts.history"  # The server keeps past alerts, and has the routes for delivery, snoozes and previews.
JOB_USAGE = "usage.jobs"  # The server counts usage by account, namespace and job.
TOP_ROWS = "top"  # The server has `GET top`.

# These two tables describe 512f7a3, so they never change.
RELEASED_KINDS = frozenset(("near_oom", "leak", "idle_holder", "stray_context", "gpu_unhealthy", "node_down", "test"))
RELEASED_REQUEST_FIELDS: dict[type[Struct], str] = {
    api.ClaimRequest: "mem count node model uuids policy outside_allocation user pid ttl_seconds wait",
    api.Outcome: "command_key exit_status duration_seconds peak_bytes out_of_memory",
    alert_api.SilenceRequest: "duration kind node gpu user comment",
    api.DrainRequest: "node gpu drained reason release_driver",
}
# If a field of these were ignored, the request could affect more than its sender intended.
STRICT_REQUESTS = (alert_api.SilenceRequest, api.DrainRequest)


def server_features() -> list[str]:
    """A name such as `Outcome.verdict` for each request field that was added after 512f7a3, and the names above."""
    fields = (f"{kind.__name__}.{name}" for kind in RELEASED_REQUEST_FIELDS for name in _added_fields(kind))
    return [*fields, ALERT_HISTORY, JOB_USAGE, TOP_ROWS]


def request_for_server(body: Any, get_features: Callable[[], Collection[str]]) -> object:
    """The request without the fields that this server does not know. Calls `get_features` only if it is needed."""
    kind = type(body)
    if kind not in RELEASED_REQUEST_FIELDS or not (added := _added_fields(kind)):
        return body
    defaults = {field.name: field.default for field in structs.fields(kind)}
    fields = {
        name: value for name, value in structs.asdict(body).items() if name not in added or value != defaults[name]
    }
    unknown = [name for name in added if name in fields and f"{kind.__name__}.{name}" not in get_features()]
    if unknown and kind in STRICT_REQUESTS:
        raise GpuroomError(f"The server is too old to support `{unknown[0]}`. Upgrade it, or leave that out.")
    return {name: value for name, value in fields.items() if name not in unknown}


def answer_for_released_client(body: object) -> object:
    """The answer without the alerts and silences whose kind 512f7a3 cannot decode."""
    if isinstance(body, alert_api.Alerts | api.Grant):
        return structs.replace(body, alerts=[alert for alert in body.alerts if alert.kind in RELEASED_KINDS])
    if isinstance(body, alert_api.Silences):
        readable = [silence for silence in body.silences if silence.kind is None or silence.kind in RELEASED_KINDS]
        return structs.replace(body, silences=readable)
    return body


def _added_fields(kind: type[Struct]) -> list[str]:
    return [name for name in kind.__struct_fields__ if name not in RELEASED_REQUEST_FIELDS[kind].split()]
