"""A webhook gets the body that Alertmanager's own webhooks get (version 4), so existing receivers work."""

from collections.abc import Sequence

from gpuroom_service.notify.notice import Notice, annotations, labels, link
from gpuroom_service.notify.posting import post_json
from gpuroom_service.settings import Route

_STILL_FIRING = "0001-01-01T00:00:00Z"


def send(route: Route, notices: Sequence[Notice], external_url: str) -> None:
    all_labels = [labels(notice.alert) for notice in notices]
    all_annotations = [annotations(notice.alert, external_url) for notice in notices]
    alertname = all_labels[0]["alertname"]
    body = {
        "version": "4",
        "groupKey": f'{{}}:{{alertname="{alertname}"}}',
        "truncatedAlerts": 0,
        "status": notices[0].status,
        "receiver": route.label,
        "groupLabels": {"alertname": alertname},
        "commonLabels": _common(all_labels),
        "commonAnnotations": _common(all_annotations),
        "externalURL": external_url,
        "alerts": [
            {
                "status": notice.status,
                "labels": own_labels,
                "annotations": own_annotations,
                "startsAt": notice.alert.started_at,
                "endsAt": notice.ended_at or _STILL_FIRING,
                "generatorURL": link(notice.alert, external_url),
                "fingerprint": notice.alert.id,
            }
            for notice, own_labels, own_annotations in zip(notices, all_labels, all_annotations, strict=True)
        ],
    }
    post_json(route.url, body)


def _common(mappings: Sequence[dict[str, str]]) -> dict[str, str]:
    return {name: value for name, value in mappings[0].items() if all(other.get(name) == value for other in mappings)}
