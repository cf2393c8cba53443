"""Find who gets an alert, and at which address."""

import hashlib
import re
from collections.abc import Mapping
from urllib.parse import quote

from gpuroom_core.alerts.finding import Alert, Finding
from gpuroom_core.errors import GpuroomError
from gpuroom_service.notify.channels import apprise_client, posting
from gpuroom_service.notify.notification import Destination
from gpuroom_service.settings import AlertRoute, Settings
from gpuroom_service.store.outbox import Entry, Recipient

# A user name comes from a node, and must not be able to add recipients or settings to a URL.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


class AddressBook:
    def __init__(self, settings: Settings) -> None:
        """Checks the URLs, so that a mistake is found before the first alert."""
        routes, self._settings = settings.routes, settings
        for route in routes:
            _check_url(route)
        self.routes = {route.label: route for route in routes}
        if len(self.routes) < len(routes):
            raise GpuroomError(
                "Two alert routes have the same URL or name. Remove one, or give each a `name` of its own."
            )

    def recipients_of(self, node: str, finding: Finding) -> list[Recipient]:
        return [
            recipient
            for route in self.routes.values()
            for owner in route.recipients_of(node, finding)
            for recipient in self.recipients(route, owner)
        ]

    def recipients(self, route: AlertRoute, owner: str) -> list[Recipient]:
        """One for each address or channel in the URL, so that a bad one does not make the others get a repeat."""
        return [Recipient(route.label, owner, target) for target in self._addresses(route, owner)]

    def destination(self, recipient: Recipient) -> Destination:
        route = self.routes[recipient.route]
        url = self._url_of(route, recipient.owner) or ""
        return Destination(route, url, recipient.target, self._settings.external_url)

    def address_of(self, recipient: Recipient) -> str:
        """A hash that stays the same when other addresses are added to the URL or removed from it."""
        address = self._addresses(self.routes[recipient.route], recipient.owner)[recipient.target]
        return hashlib.sha256(address.encode(errors="replace")).hexdigest()[:12]

    def new_entry(self, recipient: Recipient, alert_id: str, due_at: float, owed: Alert | None) -> Entry:
        return Entry(recipient, alert_id, self.address_of(recipient), due_at, owed)

    def _addresses(self, route: AlertRoute, owner: str) -> Mapping[str, str]:
        """By the name of the target."""
        if (url := self._url_of(route, owner)) is None:
            return {}
        return apprise_client.targets_of(url) if route.channel == "apprise" else {"": url}

    def _url_of(self, route: AlertRoute, owner: str) -> str | None:
        """None if the owner has no address."""
        if not route.to_owner:
            return None if owner else route.url
        address = self._settings.owners.get(owner)
        if address is None and route.owner_pattern and _PLAIN_NAME.fullmatch(owner):
            address = route.owner_pattern.replace("{user}", owner)
        return (address if "://" in address else _with_recipient(route.url, address)) if address else None


def _check_url(route: AlertRoute) -> None:
    if route.channel != "apprise":
        posting.check_url(route)
    elif not apprise_client.is_usable(_with_recipient(route.url, "a@example.org") if route.to_owner else route.url):
        raise GpuroomError(
            f"Apprise cannot use the URL of route {route.label}. Its manual lists the forms that it takes."
        )


def _with_recipient(url: str, address: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}to={quote(address, safe='')}"
