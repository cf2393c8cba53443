"""Routes about alerts, their history and their delivery."""

import math
from typing import Annotated

from fastapi import Query, Response
from msgspec import structs

from gpuroom_core.wire import alert_api
from gpuroom_core.wire.api import to_datetime
from gpuroom_core.wire.values import Kind
from gpuroom_service.cluster.alerts import firing_alerts
from gpuroom_service.notify.failures import delivery_failures
from gpuroom_service.notify.route_tests import send_tests
from gpuroom_service.notify.wording import record_view
from gpuroom_service.service import Service
from gpuroom_service.store.alert_history import AlertRecord, find_records, refresh_figures
from gpuroom_service.store.sent_messages import messages_about
from gpuroom_service.store.silences import active_silences
from gpuroom_service.web.bodies import answer
from gpuroom_service.web.routing import OptionalWord, Page, Routes, Time, parse_span

_MAX_FAILURES = 100


def add_alert_routes(routes: Routes, service: Service) -> None:
    book = service.address_book

    @routes.add("GET", "alerts", "user", {200: alert_api.Alerts})
    def list_alerts(page: Page, node: OptionalWord = None, user: OptionalWord = None) -> Response:
        """The alerts that are firing, most severe first. Those that are silenced or only `info` are last."""
        now = service.clock()
        with service.database.read() as connection:
            nodes, silences = service.nodes.some(connection, node or None), active_silences(connection, now)
        firing, next_offset = page.cut(
            each for each in firing_alerts(nodes, silences, now) if not user or user in each.alert.finding.users
        )
        return answer(alert_api.Alerts([each.view(now) for each in firing], next_offset))

    @routes.add("GET", "alerts/history", "user", {200: alert_api.AlertHistory})
    def list_past_alerts(
        page: Page,
        since: Time = None,
        until: Time = None,
        node: OptionalWord = None,
        user: OptionalWord = None,
        kind: Annotated[Kind | None, Query()] = None,
    ) -> Response:
        """The alerts of a period, newest first, with what was sent to whom. The default is the last day."""
        now = service.clock()
        span = parse_span(since or "1d", until, now)
        searched = (span[0], span[1] if until else math.inf)  # An alert can have begun while the clock was ahead.
        wanted = {name: value for name, value in (("node", node), ("user", user), ("kind", kind)) if value}
        with service.database.read() as connection:
            records, next_offset = page.finish(find_records(connection, searched, wanted, page.offset, page.limit + 1))
            refresh_figures(connection, service.nodes, records)
            messages = messages_about(connection, records)
        alerts = [_past_alert(record, messages[record.id], now) for record in records]
        return answer(alert_api.AlertHistory(alerts, to_datetime(span[0]), to_datetime(span[1]), next_offset))

    @routes.add("GET", "alerts/delivery", "user", {200: alert_api.Delivery})
    def get_delivery() -> Response:
        """The routes, and each recipient that does not get its messages."""
        with service.database.read() as connection:
            failures = delivery_failures(connection, book.routes, service.clock())
        return answer(alert_api.Delivery(list(book.routes), failures[:_MAX_FAILURES], len(failures)))

    @routes.add("POST", "alerts/test", "admin", {200: alert_api.RouteTests})
    def test_routes(user: OptionalWord = None) -> Response:
        """Send a test message on every route, ignoring its filters. A route to owners sends it to `user`."""
        return answer(alert_api.RouteTests(send_tests(book, service.writer, user, service.clock())))


def _past_alert(record: AlertRecord, messages: list[alert_api.SentMessage], now: float) -> alert_api.PastAlert:
    return alert_api.PastAlert(
        **structs.asdict(structs.replace(record_view(record, now), users=list(record.users))),
        highest_severity=record.highest_severity,
        ended_at=None if record.ended_at is None else to_datetime(record.ended_at),
        end_cause=None if record.ended_at is None else record.end_cause,
        crash=record.crash.verdict if record.crash else None,
        messages=messages,
    )
