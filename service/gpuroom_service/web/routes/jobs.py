"""Routes about processes, their post-mortems, and jobs."""

from itertools import islice
from typing import Annotated, Literal

import msgspec
from fastapi import Path, Query, Response

from gpuroom_core.errors import RequestError
from gpuroom_core.short_commands import short_command
from gpuroom_core.units import format_bytes, format_duration
from gpuroom_core.wire import api
from gpuroom_core.wire.api import Postmortem
from gpuroom_core.wire.job_report import JobReport
from gpuroom_core.wire.report import MAX_NAME_CHARS
from gpuroom_core.wire.scrubbing import drop_commands
from gpuroom_service.cluster.job_ends import end_of_process, end_of_run, view_of_ended
from gpuroom_service.cluster.job_reports import JobReports
from gpuroom_service.cluster.name_search import search_jobs
from gpuroom_service.cluster.queries import find_device, listed_process_ids, living_processes
from gpuroom_service.service import Service
from gpuroom_service.store.endings import Ended, find_ended_jobs, find_endings
from gpuroom_service.store.nodes import Node
from gpuroom_service.web.bodies import answer
from gpuroom_service.web.routing import Id, OptionalWord, Page, Routes

_MAX_JOBS_AT_ONCE = 200  # Each is judged from its recording.


def add_job_routes(routes: Routes, service: Service) -> None:
    settings = service.settings

    def shown(ended: Ended) -> api.ProcessView:
        if settings.hide_commands:  # also for processes stored before this setting was turned on
            drop_commands(ended.ending)
        return view_of_ended(ended)

    @routes.add("GET", "processes", "user", {200: api.Processes})
    def list_processes(
        page: Page,
        state: Literal["all", "living", "ended"] = "all",
        node: OptionalWord = None,
        user: OptionalWord = None,
        pid: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
        slurm_job: OptionalWord = None,
        pod: OptionalWord = None,
        uuid: OptionalWord = None,
        user_like: OptionalWord = None,
        node_like: OptionalWord = None,
        with_silent: bool = False,
    ) -> Response:
        """One entry for each process and GPU: running processes first, then ended ones, newest first."""
        with service.database.read() as connection:
            nodes = service.nodes.some(connection, node or None)
            wanted = search_jobs(connection, nodes, user_like, node_like)
            wanted |= _given(node=node, user=user, pid=pid, slurm_job=slurm_job, pod=pod, uuid=uuid)
            found = living_processes(nodes * (state != "ended"), service.clock(), wanted, with_silent=with_silent)
            living = list(islice(found, page.offset + page.limit + 1))
            views = living[page.offset :]
            if state != "living" and len(views) <= page.limit:
                skipped = max(0, page.offset - len(living))
                views += map(shown, find_endings(connection, wanted, skipped, page.limit + 1 - len(views)))
        views, next_offset = page.finish(views)
        back = listed_process_ids(nodes, {view.node for view in views if view.ended_at})
        return answer(api.Processes([view for view in views if not (view.ended_at and view.id in back)], next_offset))

    @routes.add("GET", "processes/{process_id}/why", "user", {200: api.Why})
    def get_why(process_id: Id, with_silent: bool = False) -> Response:
        """Why a process ended, with its recordings."""
        with service.database.read() as connection:
            nodes = service.nodes.all(connection)
            living = next(living_processes(nodes, service.clock(), {"id": process_id}, with_silent=with_silent), None)
            if living is not None:
                return answer(_why_of_living(living, next(node for node in nodes if node.name == living.node)))
            end = end_of_process(connection, process_id, hide_commands=settings.hide_commands)
        if end is None or end.ended is None:
            raise RequestError(404, "No process has this id. Its node may be silent, or its record past retention.")
        fields, process, ending = msgspec.structs.asdict(end.postmortem()), view_of_ended(end.ended), end.ended.ending
        why = api.Why(**fields, process=process, exit_status=end.exit_status, ending=ending, facts=end.facts)
        neighbours = ending.recording.neighbours if ending.recording else []
        why.short_commands = [short_command(neighbour.identity) for neighbour in neighbours]
        why.gpu_reserved_bytes = ending.device.reserved_bytes
        return answer(why)

    @routes.add("GET", "jobs", "user", {200: api.EndedJobs})
    def list_ended_jobs(
        page: Page,
        node: OptionalWord = None,
        user: OptionalWord = None,
        user_like: OptionalWord = None,
        node_like: OptionalWord = None,
    ) -> Response:
        """Ended jobs with their outcomes, newest first. It returns at most 200 at a time."""
        limit = min(page.limit, _MAX_JOBS_AT_ONCE)
        with service.database.read() as connection:
            nodes = service.nodes.some(connection, node or None)
            wanted = search_jobs(connection, nodes, user_like, node_like) | _given(user=user, node=node)
            found = find_ended_jobs(connection, wanted, page.offset, limit + 1)
            ends = [
                (end_of_run if is_run else end_of_process)(connection, id, hide_commands=settings.hide_commands)
                for is_run, id in found[:limit]
            ]
        jobs = [end.view() for end in ends if end]
        back = listed_process_ids(nodes, {job.node for job in jobs})
        jobs = [job for job in jobs if job.run_id or not (job.process and job.process.id in back)]
        return answer(api.EndedJobs(jobs, page.offset + limit if len(found) > limit else None))

    @routes.add("GET", "runs/{run_id}/why", "user", {200: api.RunWhy})
    def get_why_of_run(run_id: Id) -> Response:
        """Why a job of `run` or `queue` ended, also if the driver never listed it."""
        with service.database.read() as connection:
            end = end_of_run(connection, run_id, hide_commands=settings.hide_commands)
        if end is None:
            raise RequestError(404, "No run has this id. It may not have ended, or its record may be past retention.")
        return answer(api.RunWhy(**msgspec.structs.asdict(end.postmortem()), job=end.view()))

    @routes.add("GET", "jobs/{job_id:path}", "user", {200: JobReport})
    def get_job_report(job_id: Annotated[Id, Path(min_length=1, max_length=2 * MAX_NAME_CHARS + 1)]) -> Response:
        """One report on a Slurm job (`123`), a task of an array (`123_4`), or a pod (`NAME` or `NAMESPACE/NAME`)."""
        with service.database.read() as connection:
            return answer(
                JobReports(connection, service.nodes.all(connection), settings, service.clock()).report(job_id)
            )


def _given(**filters: object) -> dict[str, object]:
    return {name: value for name, value in filters.items() if value not in (None, "")}


def _why_of_living(process: api.ProcessView, node: Node) -> api.Why:
    fields = msgspec.structs.asdict(_last_known(process) if process.last_seen_at else _still_running(process))
    reserved_bytes = find_device(node, process.uuid or process.gpu_label).reserved_bytes
    return api.Why(**fields, process=process, exit_status=None, ending=None, gpu_reserved_bytes=reserved_bytes)


def _last_known(process: api.ProcessView) -> Postmortem:
    summary = f"Nothing shows whether this process still runs, because {process.node} has stopped reporting."
    return Postmortem("unknown", "low", summary, [f"It held {format_bytes(process.used_bytes)} when it was last seen."])


def _still_running(process: api.ProcessView) -> Postmortem:
    evidence = [f"It holds {format_bytes(process.used_bytes)}, and has peaked at {format_bytes(process.peak_bytes)}."]
    if process.oom_in_seconds is not None:
        evidence.append(f"It keeps growing, and would fill the GPU in about {format_duration(process.oom_in_seconds)}.")
    if process.idle_seconds:
        evidence.append(f"It has done no work for {format_duration(process.idle_seconds)}.")
    return Postmortem("unknown", "high", "This process is still running.", evidence)
