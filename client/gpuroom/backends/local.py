"""Answers from this node alone: its driver, its claim files and this user's run records."""

import os
import time
from collections import defaultdict, deque
from itertools import takewhile

from msgspec import structs

from gpuroom.backends.backend import JobQuery, JobRecord, Snapshot
from gpuroom.backends.claim_files import ClaimFiles
from gpuroom.backends.file_claim_store import FileClaimStore
from gpuroom.backends.local_node import open_local_monitor
from gpuroom.backends.run_records import RunRecord, RunRecords
from gpuroom.config.loading import node_name, user_data_folder
from gpuroom.config.schema import ConfigFile
from gpuroom.config.thresholds import build_policy
from gpuroom_agent.monitor import Monitor, Observation
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.alerts.engine import evaluate_alerts
from gpuroom_core.alerts.finding import Alert, RuleInput
from gpuroom_core.placement import life_cycle
from gpuroom_core.placement.claims import Claim, PlacementRequest
from gpuroom_core.placement.room import node_capacity
from gpuroom_core.units import MINUTE_S
from gpuroom_core.views import alert_view, claim_view, gpu_view
from gpuroom_core.wire import api

# `top` shows 15 minutes. A second can be in two observations, and then has two points.
_HISTORY_POINTS = 2 * 15 * MINUTE_S


class LocalBackend:
    """Starts to read the driver at the first question that needs it, and continues until `close`."""

    def __init__(self, config: ConfigFile, *, wait_for_slow_driver: bool = False) -> None:
        self._config, self._node, self._wait_for_slow_driver = config, node_name(config), wait_for_slow_driver
        self._files = ClaimFiles()
        self._monitor: Monitor | None = None
        self._observation: Observation | None = None
        self._claims: dict[str, Claim] = {}
        self._alerts: dict[str, Alert] = {}
        self._history: dict[str, deque[tuple[int, int, int]]] = defaultdict(lambda: deque(maxlen=_HISTORY_POINTS))

    def driver_fault(self) -> str | None:
        """Why no GPU can be read, or None if at least one is listed."""
        reading = self._read(0).reading
        return None if reading.gpus else reading.driver_fault

    def advise(self, request: api.ClaimRequest) -> api.Advice:
        now = time.time()
        store = FileClaimStore(self._files, self._node, self._latest(), self._files.live(now), now)
        return life_cycle.advise(store, _for_this_node(request))

    def claim(self, request: api.ClaimRequest) -> api.Grant:
        now = time.time()
        claim = Claim(
            os.urandom(8).hex(), _for_this_node(request), request.user, now, now, request.ttl_seconds, request.pid
        )
        return self._place(claim, may_wait=request.wait)

    def renew(self, claim_id: str) -> api.Grant:
        claim = self._claims[claim_id]
        if claim.waiting:
            return self._place(claim, may_wait=True)
        # Extending a held claim changes nobody's room, so it needs no lock and no reading.
        return life_cycle.renew(FileClaimStore(self._files, self._node, None, [], claim.created_at), claim, time.time())

    def release(self, claim_id: str, outcome: api.Outcome | None, *, postpone: bool = False) -> None:
        self._files.remove(claim_id)

    def pause(self, seconds: float) -> None:
        self._read(seconds)

    def gpus(self, node: str) -> list[api.GpuView]:
        return self._gpu_views(self._latest(), [])

    def snapshot(self, node: str | None) -> Snapshot:
        observation = self._read(0.05)
        now, uuids = observation.at, {gpu.device.uuid for gpu in observation.reading.gpus}
        claims = [c for c in self._files.live(now) if not uuids.isdisjoint(c.held_bytes or c.request.uuids or uuids)]
        inputs = RuleInput(self._node, observation.reading, build_policy(self._config.alerts), self._alerts)
        self._alerts, _ = evaluate_alerts(inputs, now)
        alerts = [alert_view(self._node, alert, simulated=False) for alert in self._alerts.values()]
        return Snapshot(self._gpu_views(observation, claims), [], alerts, [claim_view(claim) for claim in claims], None)

    def history(self, gpu: api.GpuView, since_s: float) -> list[api.Point]:
        """Covers only the time since this process started to read the driver."""
        since = time.time() - since_s
        return [api.Point(api.to_datetime(at), low, high) for at, low, high in self._history[gpu.label] if at >= since]

    def find_job(self, query: JobQuery) -> JobRecord | None:
        if query.user not in (None, my_name()):
            return None
        for record in self._run_records().newest_first():
            if query.job is None or _is_named(record, query.job):
                return _as_job_record(record)
        return None

    def jobs_ended_between(self, start: float, end: float, node: str | None) -> list[JobRecord]:
        records = takewhile(lambda job: job.ended_at >= start, map(_as_job_record, self._run_records().newest_first()))
        return [record for record in records if record.ended_at <= end]

    def runs(self, command_key: str) -> list[api.Run]:
        return [record.run for record in self._run_records().newest_first(command_key)]

    def close(self) -> None:
        if self._monitor:
            self._monitor.close()
        self._monitor, self._observation, self._alerts = None, None, {}

    def _place(self, claim: Claim, *, may_wait: bool) -> api.Grant:
        observation = self._latest()
        with self._files.locked():
            now = time.time()
            others = [other for other in self._files.live(now) if other.id != claim.id]
            store = FileClaimStore(self._files, self._node, observation, others, claim.created_at)
            grant = life_cycle.place(store, claim, now, may_wait=may_wait)
        self._claims[claim.id] = store.saved or claim
        return grant

    def _latest(self) -> Observation:
        return self._observation or self._read(0)

    def _read(self, watch_s: float) -> Observation:
        self._monitor = self._monitor or open_local_monitor(self._node, wait_for_slow_driver=self._wait_for_slow_driver)
        observation = self._observation = self._monitor.read(watch_s)
        observation.reading.managed = self._config.agent.managed
        labels = {gpu.device.uuid: gpu.device.label for gpu in observation.reading.gpus}
        for envelope in [envelope for envelope in observation.envelopes if envelope.uuid in labels]:
            seconds = range(envelope.start, envelope.start + len(envelope.min_bytes))
            self._history[labels[envelope.uuid]] += zip(seconds, envelope.min_bytes, envelope.max_bytes, strict=True)
        return observation

    def _gpu_views(self, observation: Observation, claims: list[Claim]) -> list[api.GpuView]:
        node = node_capacity(self._node, observation.reading, claims, {}, taken_at=observation.at)
        return [gpu_view(node, capacity) for capacity in node.gpus]

    def _run_records(self) -> RunRecords:
        return RunRecords(user_data_folder(self._config))


def _for_this_node(request: api.ClaimRequest) -> PlacementRequest:
    """Other users read the claim file, and they may call this node by another name."""
    return PlacementRequest.from_api(structs.replace(request, node=None))


def _as_job_record(record: RunRecord) -> JobRecord:
    run = record.run
    return JobRecord(run.ended_at.timestamp(), record.ending, run.exit_status, run.id, record.gpus, facts=record.facts)


def _is_named(record: RunRecord, job: str) -> bool:
    pod = record.ending.process.identity.pod if record.ending else None
    return job in (record.slurm_job, pod, *map(str, record.pids))
