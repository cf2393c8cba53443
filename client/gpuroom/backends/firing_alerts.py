"""Find the firing alert that a user means."""

from itertools import compress

from gpuroom.backends.api_client import ApiClient
from gpuroom_core.alerts.finding import HARDWARE_KINDS
from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.wire import alert_api


def find_alert(client: ApiClient, id_start: str) -> alert_api.AlertView:
    firing = client.pages("alerts", alert_api.Alerts)
    found: list[alert_api.AlertView] = [each for each in firing if id_start and each.id.startswith(id_start.lower())]
    if len(found) != 1:
        how_many = "Several firing alerts have an id that starts with" if found else "No firing alert has the id"
        raise GpuroomError(f"{how_many} '{printable(id_start, 40)}'. `gpuroom alerts` shows the ids.")
    return found[0]


def only_alert_of(client: ApiClient, users: list[str], *, snoozed: bool) -> alert_api.AlertView:
    firing: list[alert_api.AlertView] = list(client.pages("alerts", alert_api.Alerts))
    own = [each for each in firing if set(users) & set(each.users) and each.kind not in HARDWARE_KINDS]
    likely = (bool(set(users) & set(each.snoozed_by)) if snoozed else each.severity != "info" for each in own)
    own = list(compress(own, likely)) or own
    if not own:
        raise GpuroomError(f"No firing alert is about a job of {users[0]}, so there is nothing to snooze.")
    if len(own) > 1:
        ids = ", ".join(f"{each.short_id} ({each.kind} on {each.node})" for each in own[:8])
        raise GpuroomError(f"{len(own)} alerts are about your jobs. Give the id of one: {ids}.")
    return own[0]
