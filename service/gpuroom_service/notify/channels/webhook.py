"""A webhook gets the body that Alertmanager's own webhooks get (version 4), so existing receivers work."""

from collections.abc import Sequence

from gpuroom_service.notify.channels.posting import post_json
from gpuroom_service.notify.notification import Notification, annotations, labels, link
from gpuroom_service.settings import AlertRoute

_STILL_FIRING = "0001-01-01T00:00:00Z"


def send(route: AlertRoute, notifications: Sequence[Notification], external_url: str) -> None:
    all_labels = [labels(notification.alert) for notification in notifications]
    all_annotations = [annotations(notification, external_url) for notification in notifications]
    alertname = all_labels[0]["alertname"]
    body = {
        "version": "4",
        "groupKey": f'{{}}:{{alertname="{alertname}"}}',
        "truncatedAlerts": 0,
        "status": notifications[0].status,
        "receiver": route.label,
        "groupLabels": {"alertname": alertname},
        "commonLabels": _common(all_labels),
        "commonAnnotations": _common(all_annotations),
        "externalURL": external_url,
        "alerts": [
            {
                "status": notification.status,
                "labels": own_labels,
                "annotations": own_annotations,
                "startsAt": notification.alert.started_at,
                "endsAt": notification.ended_at or _STILL_FIRING,
                "generatorURL": link(notification.alert, external_url),
                "fingerprint": notification.alert.id,
            }
            for notification, own_labels, own_annotations in zip(
                notifications, all_labels, all_annotations, strict=True
            )
        ],
    }
    post_json(route.url, body)


def _common(mappings: Sequence[dict[str, str]]) -> dict[str, str]:
    return {name: value for name, value in mappings[0].items() if all(other.get(name) == value for other in mappings)}
