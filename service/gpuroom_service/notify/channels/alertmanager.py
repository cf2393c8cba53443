"""Send to Alertmanager's API. It resolves an alert that is not sent again, so its routes repeat every minute."""

from collections.abc import Sequence
from datetime import datetime

from gpuroom_core.wire.api import to_datetime
from gpuroom_service.notify.channels.posting import post_json
from gpuroom_service.notify.notification import (
    DeliveryError,
    Destination,
    Message,
    Notification,
    annotations,
    labels,
    link,
)

_API = "/api/v2/alerts"
_REPEATS_BEFORE_EXPIRY = 5
_MAX_ALERTS = 500


def compose(destination: Destination, notifications: Sequence[Notification], now: float) -> Message:
    route, body = destination.route, []
    expires_at = to_datetime(now + _REPEATS_BEFORE_EXPIRY * route.repeat_s)
    for notification in notifications[:_MAX_ALERTS]:
        # With other labels it is another alert there, so the earlier one must be resolved.
        if (old := notification.replaces) and labels(old) != labels(notification.alert):
            body.append(_alert(Notification(old), to_datetime(now), destination.external_url))
        body.append(_alert(notification, notification.ended_at or expires_at, destination.external_url))

    def send() -> None:
        try:
            post_json(destination.url.rstrip("/").removesuffix(_API) + _API, body, route.timeout_s)
        except DeliveryError as error:
            # A repeat does no harm here, so a message that may not have arrived is simply sent again.
            raise DeliveryError(str(error)) if error.result == "unconfirmed" else error from None

    return Message(min(len(notifications), _MAX_ALERTS), send)


def _alert(notification: Notification, ends_at: datetime, external_url: str) -> dict[str, object]:
    return {
        "labels": {name: value for name, value in labels(notification.alert).items() if value},
        "annotations": annotations(notification, external_url),
        "startsAt": min(notification.alert.started_at, ends_at),
        "endsAt": ends_at,
        "generatorURL": link(notification.alert, external_url),
    }
