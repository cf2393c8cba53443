"""The ways an alert can leave."""

from collections.abc import Sequence

from gpuroom_service.notify import alertmanager, chat, posting, webhook
from gpuroom_service.notify.notice import Notice
from gpuroom_service.settings import Route, Settings


def check_route(route: Route) -> None:
    """Refuse a wrong URL at the start, not at the first alert."""
    (chat if route.channel == "apprise" else posting).check_url(route)


def send(route: Route, notices: Sequence[Notice], settings: Settings, now: float) -> None:
    """One message. Its notices share their kind, status and owner. Raises DeliveryError."""
    if route.channel == "webhook":
        webhook.send(route, notices, settings.external_url)
    elif route.channel == "alertmanager":
        alertmanager.send(route, notices, settings.external_url, now)
    else:
        chat.send(route, notices, settings.external_url, settings.owners)
