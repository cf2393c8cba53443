"""A webhook gets the body that Alertmanager's own webhooks get (version 4), so existing receivers work."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from gpuroom_service.notify.channels.posting import post_json
from gpuroom_service.notify.notification import Destination, Message, Notification, annotations, labels, link

_STILL_FIRING = "0001-01-01T00:00:00Z"
# Express, which many receivers are built on, refuses a body of over 100 KiB by default.
_MAX_ALERTS_BYTES = 90_000


def compose(destination: Destination, notifications: Sequence[Notification]) -> Message:
    alerts, size_bytes = list[dict[str, Any]](), 0
    for notification in notifications:
        alert = _alert(notification, destination.external_url)
        size_bytes += len(msgspec.json.encode(alert))
        if alerts and size_bytes > _MAX_ALERTS_BYTES:
            break
        alerts.append(alert)
    alertname = alerts[0]["labels"]["alertname"]
    body = {
        "version": "4",
        "groupKey": f'{{}}:{{alertname="{alertname}"}}',
        "truncatedAlerts": 0,
        "status": notifications[0].status,
        "receiver": destination.route.label,
        "groupLabels": {"alertname": alertname},
        "commonLabels": _common([alert["labels"] for alert in alerts]),
        "commonAnnotations": _common([alert["annotations"] for alert in alerts]),
        "externalURL": destination.external_url,
        "alerts": alerts,
    }
    return Message(len(alerts), partial(post_json, destination.url, body, destination.route.timeout_s))


def _alert(notification: Notification, external_url: str) -> dict[str, Any]:
    return {
        "status": notification.status,
        "labels": labels(notification.alert),
        "annotations": annotations(notification, external_url),
        "startsAt": notification.alert.started_at,
        "endsAt": notification.ended_at or _STILL_FIRING,
        "generatorURL": link(notification.alert, external_url),
        "fingerprint": notification.alert.id,
    }


def _common(mappings: Sequence[dict[str, str]]) -> dict[str, str]:
    return {name: value for name, value in mappings[0].items() if all(other.get(name) == value for other in mappings)}
