"""Routes about processes, their post-mortems, and usage."""

from itertools import islice
from typing import Annotated, Literal

import msgspec
from fastapi import Query, Response

from gpuroom_core.errors import RequestError
from gpuroom_core.postmortem.verdict import explain
from gpuroom_core.units import format_bytes, format_duration
from gpuroom_core.views import process_view
from gpuroom_core.wire import api
from gpuroom_core.wire.api import Postmortem
from gpuroom_core.wire.report import Ending
from gpuroom_core.wire.scrubbing import drop_commands, without_job_text
from gpuroom_service.cluster.queries import living_processes
from gpuroom_service.service import Service
from gpuroom_service.store.endings import Ended, find_endings, find_runs, load_ending, load_run_facts
from gpuroom_service.store.usage import sum_usage
from gpuroom_service.web.bodies import answer
from gpuroom_service.web.routing import Id, OptionalWord, Page, Routes, Time, parse_span


def add_job_routes(routes: Routes, service: Service) -> None:
    def shown(ended: Ended) -> api.ProcessView:
        ending = ended.ending
        if service.settings.hide_commands:  # also for processes stored before this setting was turned on
            drop_commands(ending)
        return process_view(
            ended.node, ending.device, ending.process, ending.ended_at, simulated=ended.simulated, ended=True
        )

    @routes.add("GET", "processes", "user", {200: api.Processes})
    def list_processes(
        page: Page,
        state: Literal["all", "living", "ended"] = "all",
        node: OptionalWord = None,
        user: OptionalWord = None,
        pid: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
        slurm_job: OptionalWord = None,
        pod: OptionalWord = None,
    ) -> Response:
        """One entry for each process and GPU: running processes first, then ended ones, newest first."""
        given = {"user": user, "pid": pid, "slurm_job": slurm_job, "pod": pod}
        wanted: dict[str, object] = {name: value for name, value in given.items() if value not in (None, "")}
        with service.database.read() as connection:
            nodes = [] if state == "ended" else service.nodes.some(connection, node or None)
            living = list(islice(living_processes(nodes, service.clock(), wanted), page.offset + page.limit + 1))
            views = living[page.offset :]
            if state != "living" and len(views) <= page.limit:
                wanted |= {"node": node} if node else {}
                skipped = max(0, page.offset - len(living))
                views += map(shown, find_endings(connection, wanted, skipped, page.limit + 1 - len(views)))
        return answer(api.Processes(*page.finish(views)))

    @routes.add("GET", "processes/{process_id}/why", "user", {200: api.Why})
    def get_why(process_id: Id) -> Response:
        """Why a process ended, with its recordings."""
        with service.database.read() as connection:
            living = next(living_processes(service.nodes.all(connection), service.clock(), {"id": process_id}), None)
            if living is not None:
                return answer(_why(_still_running(living), living, None, None))
            ended = load_ending(connection, process_id)
            if ended is None:
                raise RequestError(404, "No process has this id. Its node may be silent, or its record past retention.")
            claim_id = ended.ending.process.identity.claim_id
            runs = find_runs(connection, {"id": claim_id}, 0, 1) if claim_id else []
            run = runs[0] if runs and _ended_with(runs[0], ended.ending) else None
            facts = load_run_facts(connection, run.id) if run else None
        exit_status, view = run.exit_status if run else None, shown(ended)
        # An agent of the first release does not say that it hides commands, but its processes then have none.
        if facts and ended.ending.process.identity.command is None:
            facts = without_job_text(facts)
        why = _why(explain(ended.ending, exit_status, facts=facts), view, exit_status, ended)
        return answer(msgspec.structs.replace(why, facts=facts))

    @routes.add("GET", "usage", "user", {200: api.Usage})
    def get_usage(page: Page, by: Literal["user", "node"] = "user", since: Time = None, until: Time = None) -> Response:
        """GPU-hours and byte-hours for every hour that overlaps the span. The default is the last 7 days."""
        start, end = parse_span(since or "7d", until, service.clock())
        with service.database.read() as connection:
            # Without `until`, the span includes the current time.
            lines, next_offset = page.cut(sum_usage(connection, by, start, end if until else end + 1))
        return answer(
            api.Usage(by, api.to_datetime(start), api.to_datetime(end), service.is_simulated(), lines, next_offset)
        )


def _ended_with(run: api.Run, ending: Ending) -> bool:
    """A script may run several programs under one claim. Its exit status applies only to the last one."""
    unobserved_s = ending.recording.unobserved_s if ending.recording else 0
    return -60 < run.ended_at.timestamp() - ending.ended_at < 60 + unobserved_s


def _why(postmortem: Postmortem, process: api.ProcessView, exit_status: int | None, ended: Ended | None) -> api.Why:
    fields = msgspec.structs.asdict(postmortem)
    return api.Why(**fields, process=process, exit_status=exit_status, ending=ended.ending if ended else None)


def _still_running(process: api.ProcessView) -> Postmortem:
    evidence = [f"It holds {format_bytes(process.used_bytes)}, and has peaked at {format_bytes(process.peak_bytes)}."]
    if process.oom_in_seconds is not None:
        evidence.append(f"It keeps growing, and would fill the GPU in about {format_duration(process.oom_in_seconds)}.")
    if process.idle_seconds:
        evidence.append(f"It has done no work for {format_duration(process.idle_seconds)}.")
    return Postmortem("unknown", "high", "This process is still running.", evidence)
