"""Alertmanager's own API. It ends an alert that is not sent again, so a route to it repeats every minute."""

from collections.abc import Sequence

from gpuroom_core.api import moment
from gpuroom_service.notify.notice import Notice, annotations, labels, link
from gpuroom_service.notify.posting import post_json
from gpuroom_service.settings import Route

_API = "/api/v2/alerts"
_REPEATS_TO_MISS = 5


def send(route: Route, notices: Sequence[Notice], external_url: str, now: float) -> None:
    body = [
        {
            "labels": {name: value for name, value in labels(notice.alert).items() if value},
            "annotations": annotations(notice.alert, external_url),
            "startsAt": notice.alert.started_at,
            "endsAt": notice.ended_at or moment(now + _REPEATS_TO_MISS * route.repeat_s),
            "generatorURL": link(notice.alert, external_url),
        }
        for notice in notices
    ]
    post_json(route.url.rstrip("/").removesuffix(_API) + _API, body)
