"""Monitor one job's memory with the agent's tracker and alert rules, with or without a server."""

from collections.abc import Callable

from msgspec import structs

from gpuroom.launch.claim_watch import ClaimWatch
from gpuroom.launch.job_use import JobUse
from gpuroom.launch.node_watch import NodeWatch
from gpuroom.launch.selection import Selection
from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.ledger.job_process import JobProcess
from gpuroom_agent.monitor import Observation
from gpuroom_core.alerts.claims import CLAIM_KINDS
from gpuroom_core.alerts.engine import evaluate_alerts
from gpuroom_core.alerts.finding import Alert, RuleInput
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.alerts.view import alert_view
from gpuroom_core.placement.claims import match_processes
from gpuroom_core.wire import alert_api, api
from gpuroom_core.wire.claim import Claim, PlacementRequest
from gpuroom_core.wire.report import ONE_END_S, Ending, Gpu, Process, Reading
from gpuroom_core.wire.run_facts import AllocatorRecording
from gpuroom_core.wire.values import severity_rank

# A job needs time to install its signal handler. Send no signal until it appears on the GPU, or until this long after
# it started.
_SIGNAL_GRACE_S = 30.0
# The sampler sends at least once a second.
_LAST_SAMPLES_S = 1.2
_SERVER_LATE_S = 5.0


class JobMonitor:
    def __init__(
        self,
        watch: NodeWatch,
        selection: Selection,
        job_pid: int,
        policy: AlertPolicy,
        on_danger: Callable[[], None],
        describe_cache: Callable[[str | None], list[str]],
        on_processes: Callable[[Gpu, list[Process]], None] = lambda gpu, processes: None,
    ) -> None:
        """It looks at all GPUs of the node, because a job can use one that it was not given.

        `on_processes` gets each GPU on which the job has running processes, once a second.
        """
        self.server_hides_commands = isinstance(selection.answer, api.Grant) and selection.answer.hide_commands
        self.pids: set[int] = set()
        self.gpus: list[Gpu] = []
        self.all_gpus: list[Gpu] = []
        self._policy, self._on_danger, self._describe_cache = policy, on_danger, describe_cache
        self._on_processes = on_processes
        self._uuids = {gpu.uuid for gpu in selection.answer.gpus}
        self._used_uuids = set(self._uuids)  # also those that it was not given
        self.claims = ClaimWatch(selection, job_pid)
        self._node = selection.answer.node or ""
        self._watch, self._started_at = watch, watch.now()
        self.use = JobUse(self._uuids, self._started_at)
        self._listed_ids: set[str] = set()  # of the job's processes in the latest observation
        self._claim = Claim(selection.claim_id or "", PlacementRequest(), None, self._started_at, 0, 0, job_pid)
        # The key says whether the match is certain, because a match by claim id or ancestry is preferred to a guess.
        self._peaks_bytes = {True: 0, False: 0}
        self._endings: dict[bool, list[Ending]] = {True: [], False: []}
        self._guessed: set[str] = set()
        self._processes: dict[int, JobProcess | None] = {}  # those that are certainly the job's
        self._server_pids: set[int] = set()
        self._alerts: dict[str, Alert] = {}
        self._printed_ranks: dict[str, int] = {}
        self._signalled_ranks: dict[str, int] = {}
        self._reads_driver, self._server_peak_bytes, self._has_ended = False, 0, False
        self._server_expected_by = 0.0
        if isinstance(selection.answer, api.Grant) and selection.own.server_url:
            self._expect_server(selection.answer)
        watch.add_listener(self._observe)

    @property
    def peak_bytes(self) -> int | None:
        """The job's highest peak on one GPU, so far."""
        return self._peaks_bytes[True] or self._server_peak_bytes or self._peaks_bytes[False] or None

    def update_from_grant(self, grant: api.Grant) -> None:
        """The agent may identify processes that we cannot, for example when we run inside a container."""
        self.server_hides_commands = grant.hide_commands
        for gpu in grant.gpus:
            own = [process for process in gpu.processes if process.claim_id == grant.id]
            self._server_peak_bytes = max(self._server_peak_bytes, sum(process.peak_bytes or 0 for process in own))
            self._server_pids.update(process.pid for process in own)
        self.pids |= self._server_pids
        self._expect_server(grant)
        # The server can know claims that are not in this node's folder.
        self._warn([alert for alert in grant.alerts if alert.kind in CLAIM_KINDS or not self._reads_driver])

    def find_limit_bytes(self, gpu_key: str, reserved_bytes: int) -> int | None:
        """What the process has reserved, plus what is free."""
        for gpu in self.all_gpus:
            if (
                gpu_key in (gpu.device.uuid, gpu.device.label)
                and gpu.device.usable_bytes
                and gpu.used_bytes is not None
            ):
                return reserved_bytes + max(0, gpu.device.usable_bytes - gpu.used_bytes)
        return None

    def finish(self, *, failed: bool, failed_first: AllocatorRecording | None) -> Ending | None:
        """Returns the ending that best shows how the job ended.

        That is the ending of the process that the probe names, or else of the largest of the last processes.
        """
        self._has_ended = True
        if failed and self.pids:  # The last samples explain the cause.
            self._watch.wait_until(lambda: not self._listed_ids, _LAST_SAMPLES_S)
        last_seen = self._watch.observe_now()
        self.close()
        if last_seen:
            endings = self._watch.endings_if_ended(self._listed_ids)
            gpus = [structs.replace(gpu, processes=[]) for gpu in last_seen.reading.gpus]
            self._record_observation(Observation(last_seen.at, Reading(gpus), [], endings), final=True)
        certain = bool(self._peaks_bytes[True] or self._endings[True])
        # Our own guess is the last resort: the agent may have matched the job for certain.
        endings = [
            e for e in self._endings[certain] if certain or e.process.identity.pid in (self._server_pids or self.pids)
        ]
        last_at = max((ending.ended_at for ending in endings), default=0)
        last = [ending for ending in endings if ending.ended_at > last_at - ONE_END_S]
        if failed_first:
            own = [each for each in endings if each.process.identity.pid == failed_first.pid]
            last = [each for each in own if failed_first.is_on(each.device.label, each.device.uuid)] or last
        return max(last, key=lambda ending: ending.process.peak_bytes or 0, default=None)

    def running_pids(self) -> list[int]:
        """The job's processes that have been on a GPU, and have not ended."""
        return sorted(pid for pid, process in list(self._processes.items()) if process and process.is_running())

    def close(self) -> None:
        """It can be called twice."""
        self._watch.remove_listener(self._observe)

    def _observe(self, observation: Observation) -> None:
        own_part = self._record_observation(observation)
        if self._has_ended:
            self.claims.note(own_part, self.claims.measure(own_part))
            return
        self._evaluate(own_part)
        ours = filter(self._is_ours, self._alerts.values())
        self._warn([alert_view(self._node, alert, observation.at, simulated=False) for alert in ours])

    def _evaluate(self, observation: Observation) -> None:
        # A change is confirmed with the latest claims, because it can lead to a signal.
        for fresh in (False, True):
            claims = self.claims.measure(observation, fresh=fresh)
            inputs = RuleInput(self._node, observation.reading, self._policy, self._alerts, claims)
            alerts, changes = evaluate_alerts(inputs, observation.at)
            if not changes:
                break
        self._alerts = alerts
        self.claims.note(observation, claims)

    def _is_ours(self, alert: Alert) -> bool:
        finding = alert.finding
        if finding.kind == "overbooked":
            # A file can outlast a claim that the server has ended, so the server decides while it answers.
            return self._watch.now() > self._server_expected_by
        return finding.kind in CLAIM_KINDS or finding.uuid is None or finding.uuid in self._uuids

    def _expect_server(self, grant: api.Grant) -> None:
        self._server_expected_by = self._watch.now() + (grant.ask_again_seconds or 0) + _SERVER_LATE_S

    def _record_observation(self, observation: Observation, *, final: bool = False) -> Observation:
        """Update the job's PIDs, peaks and endings. In the result, the GPUs that are not the job's have no figures."""
        reading, endings = observation.reading, observation.endings
        gpus = [gpu for gpu in reading.gpus if gpu.device.uuid in self._uuids]
        self._reads_driver |= any(gpu.used_bytes is not None for gpu in gpus)
        self.gpus, self.all_gpus = (self.gpus, self.all_gpus) if final else (gpus, reading.gpus)
        listed_ids = set[str]()
        for gpu in [gpu for gpu in reading.gpus if not gpu.device.partitioned]:
            ended = [ending for ending in endings if ending.device.uuid == gpu.device.uuid]
            processes = [*(gpu.processes or ()), *(ending.process for ending in ended)]
            certain, own = self._job_processes(gpu, processes)
            self.pids.update(process.identity.pid for process in own)
            new_pids = {process.identity.pid for process in own if certain} - self._processes.keys()
            self._processes |= {pid: JobProcess.of(pid) for pid in new_pids}
            running = [process for process in own if process in (gpu.processes or ())]
            self.use.observe(observation.at, gpu, running, own, has_ended=self._has_ended)
            if running:
                self._used_uuids.add(gpu.device.uuid)
                listed_ids.update(process.id for process in running)
                self._on_processes(gpu, running)
            self._peaks_bytes[certain] = max(
                self._peaks_bytes[certain], sum(process.peak_bytes or 0 for process in own)
            )
            self._endings[certain] = [*self._endings[certain], *(e for e in ended if e.process in own)][-32:]
        self._listed_ids = listed_ids
        used = [gpu if gpu.device.uuid in self._used_uuids else Gpu(gpu.device) for gpu in reading.gpus]
        return structs.replace(observation, reading=Reading(used, driver_fault=reading.driver_fault))

    def _job_processes(self, gpu: Gpu, processes: list[Process]) -> tuple[bool, list[Process]]:
        claim, age_s = self._claim, self._watch.now() - self._started_at
        certain = [
            p
            for p in processes
            if claim.id == p.identity.claim_id or claim.pid in (p.identity.pid, *p.identity.ancestors)
        ]
        if certain:
            return True, certain
        if gpu.device.uuid not in self._uuids:
            return False, []
        # Guess only among new processes in a container or of an unknown user. For others, the ancestry is reliable.
        new = [p for p in processes if p.age_s <= age_s and (p.identity.container or p.identity.user is None)]
        if not self._guessed.intersection(process.id for process in new):
            self._guessed.update(match_processes(structs.replace(gpu, processes=new), [claim]))
        return False, [process for process in new if process.id in self._guessed]

    def _warn(self, alerts: list[alert_api.AlertView]) -> None:
        started = bool(self.pids) or self._watch.now() - self._started_at > _SIGNAL_GRACE_S
        for alert in alerts:
            if alert.kind in CLAIM_KINDS:
                self._warn_of_claim(alert)
                continue
            # While a job starts, a full GPU is only `info`, unless it is still climbing.
            rank = max(severity_rank(alert.severity), alert.kind == "near_oom" and alert.oom_in_seconds is not None)
            about_other_job = alert.kind in ("idle_holder", "stray_context") and alert.pid not in self.pids
            if rank > self._printed_ranks.get(alert.id, 0) and not about_other_job:
                self._printed_ranks[alert.id] = rank
                print_stderr(
                    f"{alert.kind} ({alert.severity}): {alert.summary}",
                    *self._describe_cache(alert.uuid),
                    alert.action,
                )
            danger = alert.kind == "near_oom" or (alert.kind == "leak" and alert.severity == "critical")
            if danger and started and rank > self._signalled_ranks.get(alert.id, 0):
                self._signalled_ranks[alert.id] = rank
                self._on_danger()

    def _warn_of_claim(self, alert: alert_api.AlertView) -> None:
        own_id, rank = self.claims.own_id, severity_rank(alert.severity)
        if own_id not in alert.claim_ids or alert.kind in self._policy.thresholds(self._node, alert.user).disabled:
            return
        # The server and this process give the same alert different ids.
        key = f"{alert.kind}/{alert.uuid}/{alert.claim_ids[0]}"
        if rank > self._printed_ranks.get(key, 0):
            self._printed_ranks[key] = rank
            is_cause = alert.kind != "overbooked" and alert.claim_ids[0] == own_id
            role = "This job is the cause." if is_cause else "One of those claims is this job's."
            cache = self._describe_cache(alert.uuid) if is_cause else []
            print_stderr(f"{alert.kind} ({alert.severity}): {alert.summary}", role, *cache, alert.action)
