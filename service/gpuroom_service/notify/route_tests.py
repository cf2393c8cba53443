"""Send a test message on every route, for `gpuroom alerts test`."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from gpuroom_core.alerts.finding import Alert, new_finding
from gpuroom_core.alerts.sentences import Words
from gpuroom_core.alerts.view import view_with_words
from gpuroom_core.wire.alert_api import RouteTest
from gpuroom_service.notify.address_book import AddressBook
from gpuroom_service.notify.channels import compose
from gpuroom_service.notify.notification import DeliveryError, Notification
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.recipients import forget_failures
from gpuroom_service.store.writer import Writer

_WORDS = Words("This is a test of gpuroom's alerts.", "Nothing needs doing.")


def send_tests(book: AddressBook, writer: Writer, user: str | None, now: float) -> list[RouteTest]:
    alert = Alert(new_finding("test", "warning", user=user), now, now, now)
    notification = Notification(view_with_words("gpuroom", alert, _WORDS, simulated=False))

    def attempt(route: AlertRoute) -> RouteTest:
        recipients = book.recipients(route, (user or "") if route.to_owner else "")
        errors = [] if recipients else ["it goes to owners; name one with an address, with --user"]
        for recipient in recipients:
            try:
                compose(book.destination(recipient), [notification], now).send()
                writer.commit(partial(forget_failures, now=now, recipient=recipient))
            except DeliveryError as error:
                errors.append(f"{recipient.target}: {error}" if recipient.target else str(error))
        return RouteTest(route.label, not errors, "; ".join(errors) or None, skipped=route.to_owner and not user)

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(attempt, book.routes.values()))
