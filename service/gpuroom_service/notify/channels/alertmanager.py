"""Send to Alertmanager's API. It resolves an alert that is not sent again, so its routes repeat every minute."""

from collections.abc import Sequence

from gpuroom_core.wire.api import to_datetime
from gpuroom_service.notify.channels.posting import post_json
from gpuroom_service.notify.notification import Notification, annotations, labels, link
from gpuroom_service.settings import AlertRoute

_API = "/api/v2/alerts"
_REPEATS_BEFORE_EXPIRY = 5


def send(route: AlertRoute, notifications: Sequence[Notification], external_url: str, now: float) -> None:
    body = [
        {
            "labels": {name: value for name, value in labels(notification.alert).items() if value},
            "annotations": annotations(notification, external_url),
            "startsAt": notification.alert.started_at,
            "endsAt": notification.ended_at or to_datetime(now + _REPEATS_BEFORE_EXPIRY * route.repeat_s),
            "generatorURL": link(notification.alert, external_url),
        }
        for notification in notifications
    ]
    post_json(route.url.rstrip("/").removesuffix(_API) + _API, body)
