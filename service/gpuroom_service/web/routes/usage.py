"""Routes about usage."""

from typing import Annotated, Literal

from fastapi import Depends, Response

from gpuroom_core.errors import RequestError
from gpuroom_core.wire import api
from gpuroom_core.wire.job_report import UsageReport
from gpuroom_service.cluster.job_reports import JobReports
from gpuroom_service.cluster.name_search import names_like
from gpuroom_service.cluster.usage_reports import report_on_groups, usual_grouping
from gpuroom_service.service import Service
from gpuroom_service.store.facts import read_fact
from gpuroom_service.store.usage import sum_usage
from gpuroom_service.web.bodies import answer
from gpuroom_service.web.routing import OptionalWord, Page, Routes, Time, parse_span

_MAX_JOBS_AT_ONCE = 50  # The state of each comes from its whole report.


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

    @routes.add("GET", "usage/jobs", "user", {200: api.RecentJobs})
    def list_recent_jobs(page: Page, user_like: OptionalWord = None, since: Time = None) -> Response:
        """Slurm jobs and pods with their usage and their state, largest first. It returns at most 50 at a time."""
        now, page.limit = service.clock(), min(page.limit, _MAX_JOBS_AT_ONCE)
        with service.database.read() as connection:
            lines = sum_usage(connection, "job", spans(since, None)[1], {})
            if user_like:
                users = names_like(user_like, {line.user for line in lines if line.user})
                lines = [line for line in lines if line.user in users]
            lines, next_offset = page.cut(lines)
            reports = JobReports(connection, service.nodes.all(connection) if lines else [], service.settings, now)
            jobs = [_with_state(line, reports) for line in lines]
        return answer(api.RecentJobs(jobs, api.to_datetime(now), service.is_simulated(), next_offset))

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


def _with_state(line: api.UsageLine, reports: JobReports) -> api.RecentJob:
    try:
        report = reports.report_without_curves(line.name or "")
    except RequestError:  # Usage is kept for longer than the records of jobs, and a name can mean several jobs.
        return api.RecentJob(line)
    return api.RecentJob(line, report.state, report.outcome)
