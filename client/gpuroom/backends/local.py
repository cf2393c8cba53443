"""Answers from this node alone: its driver, its claim files and this user's run records."""

from collections import defaultdict, deque
from collections.abc import Callable
from itertools import takewhile
from typing import TYPE_CHECKING

from msgspec import structs

from gpuroom.backends.backend import DriverReader, JobQuery, JobRecord, Snapshot
from gpuroom.backends.file_claim_store import FileClaimStore
from gpuroom.backends.own_claim import OwnClaim
from gpuroom.backends.run_records import RunRecord, RunRecords
from gpuroom.backends.slurm_arrays import choose_task
from gpuroom.config.loading import node_name, user_data_folder
from gpuroom.config.schema import ConfigFile
from gpuroom.config.thresholds import build_policy
from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_agent.monitor import Observation
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.alerts.claim_use import measure_claims
from gpuroom_core.alerts.engine import evaluate_alerts
from gpuroom_core.alerts.finding import Alert, RuleInput
from gpuroom_core.alerts.view import alert_view
from gpuroom_core.jobs import is_part_of_slurm_job, is_slurm_job
from gpuroom_core.placement import life_cycle
from gpuroom_core.placement.claims import parse_request
from gpuroom_core.placement.queue import Queue
from gpuroom_core.placement.room import node_capacity
from gpuroom_core.units import MINUTE_S
from gpuroom_core.views import claim_view, gpu_view
from gpuroom_core.wire import api
from gpuroom_core.wire.claim import Claim, PlacementRequest

if TYPE_CHECKING:
    from gpuroom.backends.top_answer import TopAnswer
    from gpuroom_core.wire.top_api import TopQuery

# `top` shows 15 minutes. A second can be in two observations, and then has two points.
_HISTORY_POINTS = 2 * 15 * MINUTE_S
_LOCK_TIMEOUT_S = 20


class LocalBackend:
    """Starts to read the driver at the first question that needs it, and continues until `close`."""

    def __init__(self, config: ConfigFile, open_monitor: Callable[[str], DriverReader], folder: ClaimsFolder) -> None:
        self._config, self._node, self._open_monitor, self._folder = config, node_name(config), open_monitor, folder
        self._monitor: DriverReader | None = None
        self._observation: Observation | None = None
        self._alerts: dict[str, Alert] = {}
        self._history: dict[str, deque[tuple[int, int, int]]] = defaultdict(lambda: deque(maxlen=_HISTORY_POINTS))

    def driver_fault(self) -> str | None:
        """Why no GPU can be read, or None if at least one is listed."""
        reading = self._read(0).reading
        return None if reading.gpus else reading.driver_fault

    def advise(self, request: api.ClaimRequest) -> api.Advice:
        return life_cycle.advise(FileClaimStore(self._folder, self._node, self._latest()), _for_this_node(request))

    def claim(self, request: api.ClaimRequest, own: OwnClaim) -> api.Grant:
        observation, wish = self._latest(), _for_this_node(request)
        own.server_url = None  # If a server has queued this claim, it must now learn where the claim was granted.
        with self._folder.locked(_LOCK_TIMEOUT_S):
            now = self._folder.clock()
            claim = Claim(own.id, wish, request.user, own.created_at, now, request.ttl_seconds, request.pid)
            claim.reserved = own.claim.reserved if own.claim else ()
            store = FileClaimStore(self._folder, self._node, observation, own)
            return life_cycle.place(store, claim, now, may_wait=request.wait)

    def pause(self, seconds: float) -> None:
        self._read(seconds)

    def gpus(self, node: str) -> list[api.GpuView]:
        capacity = node_capacity(self._node, self._latest().reading, [], {}, taken_at=self._latest().at)
        return [gpu_view(capacity, each) for each in capacity.gpus]

    def snapshot(self, node: str | None) -> Snapshot:
        observation = self._read(0.05)
        store = FileClaimStore(self._folder, self._node, observation)
        capacity = store.lock_node(self._node)
        claims = measure_claims(observation.reading.gpus, store.claims, self._folder.clock())
        inputs = RuleInput(self._node, observation.reading, build_policy(self._config.alerts), self._alerts, claims)
        self._alerts, _ = evaluate_alerts(inputs, observation.at)
        alerts = [alert_view(self._node, alert, observation.at, simulated=False) for alert in self._alerts.values()]
        queue = Queue([capacity], store.waiting_ahead(None), whole_cluster=True)
        gpus = [gpu_view(capacity, each, queue.held_back_on(capacity, each)) for each in capacity.gpus]
        views = [claim_view(claim) for claim in store.claims]
        return Snapshot(gpus, [], alerts, views, None, time=api.to_datetime(observation.at))

    def top(self, query: "TopQuery") -> "TopAnswer":
        from gpuroom.backends.top_answer import (
            answer_from_snapshot,  # Imported late, because `pick` must start quickly.
        )

        return answer_from_snapshot(self.snapshot(query.selection.node), query)

    def history(self, gpu: api.GpuView, since_s: float, step_s: int) -> list[api.Point]:
        """Covers only the time since this process started to read the driver."""
        since = self._latest().at - since_s
        return [api.Point(api.to_datetime(at), low, high) for at, low, high in self._history[gpu.label] if at >= since]

    def find_job(self, query: JobQuery) -> JobRecord | None:
        if query.user not in (None, my_name()):
            return None
        named = (each for each in self._run_records().newest_first() if not query.job or _is_named(each, query.job))
        if (newest := next(named, None)) is None:
            return None
        if query.job and is_part_of_slurm_job(newest.slurm_alias, query.job):
            tasks = [each for each in (newest, *named) if is_part_of_slurm_job(each.slurm_alias, query.job)]
            return choose_task([_as_job_record(task) for task in tasks])
        return _as_job_record(newest)

    def jobs_ended_between(self, start: float, end: float, node: str | None) -> list[JobRecord]:
        records = takewhile(lambda job: job.ended_at >= start, map(_as_job_record, self._run_records().newest_first()))
        return [record for record in records if record.ended_at <= end]

    def runs(self, command_key: str) -> list[api.Run]:
        return [record.run for record in self._run_records().newest_first(command_key)]

    def close(self) -> None:
        if self._monitor:
            self._monitor.close()
        self._monitor, self._observation, self._alerts = None, None, {}

    def _latest(self) -> Observation:
        return self._observation or self._read(0)

    def _read(self, watch_s: float) -> Observation:
        self._monitor = self._monitor or self._open_monitor(self._node)
        observation = self._observation = self._monitor.read(watch_s)
        observation.reading.managed = self._config.agent.managed
        labels = {gpu.device.uuid: gpu.device.label for gpu in observation.reading.gpus}
        for envelope in [envelope for envelope in observation.envelopes if envelope.uuid in labels]:
            seconds = range(envelope.start, envelope.start + len(envelope.min_bytes))
            self._history[labels[envelope.uuid]] += zip(seconds, envelope.min_bytes, envelope.max_bytes, strict=True)
        return observation

    def _run_records(self) -> RunRecords:
        return RunRecords(user_data_folder(self._config))


def _for_this_node(request: api.ClaimRequest) -> PlacementRequest:
    """Other users read the claim file, and they may call this node by another name."""
    return parse_request(structs.replace(request, node=None))


def _as_job_record(record: RunRecord) -> JobRecord:
    run = record.run
    return JobRecord(
        run.ended_at.timestamp(),
        record.ending,
        run.exit_status,
        run.id,
        record.gpus,
        facts=record.facts,
        slurm_alias=record.slurm_alias,
    )


def _is_named(record: RunRecord, job: str) -> bool:
    pod = record.ending.process.identity.pod if record.ending else None
    is_slurm_id = is_slurm_job(record.slurm_job, record.slurm_alias, job)
    return is_slurm_id or job in (record.run.id, pod, *map(str, record.pids))
