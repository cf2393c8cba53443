"""The channels that deliver alerts."""

from collections.abc import Sequence

from gpuroom_service.notify.channels import alertmanager, chat, posting, webhook
from gpuroom_service.notify.notification import Notification
from gpuroom_service.settings import AlertRoute, Settings


def check_route(route: AlertRoute) -> None:
    """Check the URL at startup, so that a mistake is found before the first alert."""
    (chat if route.channel == "apprise" else posting).check_url(route)


def send(route: AlertRoute, notifications: Sequence[Notification], settings: Settings, now: float) -> None:
    """Send one message. The notifications must have the same kind, status and owner. Raises DeliveryError."""
    if route.channel == "webhook":
        webhook.send(route, notifications, settings.external_url)
    elif route.channel == "alertmanager":
        alertmanager.send(route, notifications, settings.external_url, now)
    else:
        chat.send(route, notifications, settings.external_url, settings.owners)
