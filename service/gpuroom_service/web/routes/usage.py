"""Routes about usage."""

from typing import Annotated, Literal

from fastapi import Depends, Response

from gpuroom_core.wire import api
from gpuroom_core.wire.job_report import UsageReport
from gpuroom_service.cluster.usage_reports import report_on_groups, usual_grouping
from gpuroom_service.service import Service
from gpuroom_service.store.facts import read_fact
from gpuroom_service.store.usage import sum_usage
from gpuroom_service.web.bodies import answer
from gpuroom_service.web.routing import OptionalWord, Page, Routes, Time, parse_span


async def _filters(
    user: OptionalWord = None, account: OptionalWord = None, namespace: OptionalWord = None
) -> dict[str, str]:
    return {name: value for name, value in (("user", user), ("account", account), ("namespace", namespace)) if value}


Wanted = Annotated[dict[str, str], Depends(_filters)]


def add_usage_routes(routes: Routes, service: Service) -> None:
    def spans(since: str | None, until: str | None) -> tuple[tuple[float, float], tuple[float, float]]:
        """The span to show, and the span to count. Without `until`, the latter includes the current time."""
        start, end = parse_span(since or "7d", until, service.clock())
        return (start, end), (start, end if until else end + 1)

    @routes.add("GET", "usage", "user", {200: api.Usage})
    def get_usage(
        page: Page, wanted: Wanted, by: api.UsageBy = "user", since: Time = None, until: Time = None
    ) -> Response:
        """GPU-hours and byte-hours for every hour that overlaps the span. The default is the last 7 days."""
        (start, end), span = spans(since, until)
        with service.database.read() as connection:
            lines, next_offset = page.cut(sum_usage(connection, by, span, wanted))
        return answer(
            api.Usage(by, api.to_datetime(start), api.to_datetime(end), service.is_simulated(), lines, next_offset)
        )

    @routes.add("GET", "usage/report", "user", {200: UsageReport})
    def get_usage_report(
        wanted: Wanted,
        by: Literal["user", "account", "namespace"] | None = None,
        since: Time = None,
        until: Time = None,
    ) -> Response:
        """Each group's usage, OOMs by cause, and largest waste. The default is by account, namespace or else user."""
        (start, end), span = spans(since, until)
        with service.database.read() as connection:
            grouping = by or usual_grouping(connection, span, wanted)
            groups = report_on_groups(connection, grouping, span, wanted)
            counted_since = read_fact(connection, "jobs_counted_since") or 0
        report = UsageReport(grouping, api.to_datetime(start), api.to_datetime(end), service.is_simulated(), groups)
        report.counted_since = api.to_datetime(counted_since) if counted_since > start else None
        return answer(report)
