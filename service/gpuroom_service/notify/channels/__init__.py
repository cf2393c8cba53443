"""The channels that deliver alerts."""

from collections.abc import Sequence

from gpuroom_service.notify.channels import alertmanager, chat, webhook
from gpuroom_service.notify.notification import Destination, Message, Notification


def compose(destination: Destination, notifications: Sequence[Notification], now: float) -> Message:
    """One message, with as many of the notifications as fit. They must have the same kind and status."""
    if destination.route.channel == "webhook":
        return webhook.compose(destination, notifications)
    if destination.route.channel == "alertmanager":
        return alertmanager.compose(destination, notifications, now)
    return chat.compose(destination, notifications)
