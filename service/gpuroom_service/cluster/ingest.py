"""Store a group of reports in one transaction, with a small fixed number of statements."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import sqlalchemy as sa
from msgspec import structs

from gpuroom_core.alerts.engine import AlertChange, evaluate_alerts
from gpuroom_core.alerts.finding import RuleInput
from gpuroom_core.errors import RequestError
from gpuroom_core.placement.room import drain_reason
from gpuroom_core.wire.report import Batch, Envelope, Reading, Receipt, Report
from gpuroom_core.wire.scrubbing import without_commands
from gpuroom_service.cluster.claim_checks import add_claims_to_endings, claims_for_rules
from gpuroom_service.cluster.claim_tracking import follow_claims, server_claims
from gpuroom_service.metrics.server import ServerMetrics
from gpuroom_service.notify.deaths import Deaths
from gpuroom_service.notify.recording import AlertRecorder
from gpuroom_service.settings import Settings
from gpuroom_service.store import history
from gpuroom_service.store.database import UNAVAILABLE, Database
from gpuroom_service.store.endings import Ended, record_endings
from gpuroom_service.store.facts import read_fact, write_fact
from gpuroom_service.store.jobs import record_jobs
from gpuroom_service.store.nodes import Node, NodeState, NodeStore, count_nodes
from gpuroom_service.store.usage import record_usage

MAX_NODES = 25_000
# A reading older than this is history only: it fires no alert and changes no advice.
CURRENT_WITHIN_S = 10.0
# For this long after a node's last report, no other agent may use the node's name.
_NAME_RESERVED_S = 8.0
_CLOCK_TOLERANCE_S = 5.0


class Ingest:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        nodes: NodeStore,
        recorder: AlertRecorder,
        deaths: Deaths,
        metrics: ServerMetrics,
        clock: Callable[[], float],
    ) -> None:
        self.failed_at: float | None = None  # when storing reports last failed; None after a success
        self._settings, self._database, self._nodes = settings, database, nodes
        self._recorder, self._deaths, self._metrics, self._clock = recorder, deaths, metrics, clock

    def commit(self, batches: Sequence[Batch], *, may_retry: bool = True) -> Sequence[Receipt | Exception]:
        """Returns a receipt or an error for each batch. Call this on the writer's thread."""
        try:
            with self._database.write() as connection:
                answers, alerts_changed = self._store(connection, batches)
        except Exception as error:
            if isinstance(error, UNAVAILABLE):
                self.failed_at = self._clock()
            elif may_retry:
                # One bad report, or another replica that creates the same node, must not make the others fail.
                return [self.commit([batch], may_retry=False)[0] for batch in batches]
            return [error] * len(batches)
        if alerts_changed:
            self._recorder.wake()
        for batch, answer in zip(batches, answers, strict=True):
            if batch.reports and isinstance(answer, Receipt):
                self.failed_at = None
                self._metrics.reports.inc(len(batch.reports))
        return answers

    def _store(self, connection: sa.Connection, batches: Sequence[Batch]) -> tuple[list[Receipt | RequestError], bool]:
        now = self._clock()
        stored = self._nodes.lock(connection, {report.node for batch in batches for report in batch.reports})
        nodes, changes = dict(stored), list[tuple[Node, AlertChange]]()
        answers: list[Receipt | RequestError] = []
        reports: list[Report] = []
        ended: list[Ended] = []
        envelopes: dict[str, list[Envelope]] = defaultdict(list)
        for batch in batches:
            try:
                for report in batch.reports:
                    self._admit(connection, report, nodes, now)
            except RequestError as refusal:
                answers.append(refusal)
                continue
            node, for_ledger = None, None
            for received in batch.reports:
                report = _in_server_time(without_commands(received) if self._settings.hide_commands else received, now)
                node = nodes.get(report.node)
                reports.append(report)
                envelopes[report.node] += report.envelopes
                ended += _endings(report, node)
                if report.reading is not None and _is_current(report, node, now):
                    node, own_changes = self._apply_reading(report, report.reading, node, now)
                    nodes[node.name] = node
                    changes += [(node, change) for change in own_changes]
                    for_ledger = server_claims(node.state, now) if report.ledger else None
            release_driver = bool(node and node.state.release_driver)
            answers.append(Receipt(now, release_driver, self._settings.hide_commands, for_ledger))

        changed = [node for name, node in nodes.items() if node is not stored.get(name)]
        self._nodes.save(connection, changed, new_names=nodes.keys() - stored.keys())
        history.append(connection, envelopes, now)
        record_endings(connection, ended, now)
        record_jobs(connection, reports)
        record_usage(connection, reports, now)
        wrapped_ids = _wrapped_claim_ids(ended, stored, now)
        awaiting = {each.ending.process.id for each in ended if each.ending.process.identity.claim_id in wrapped_ids}
        self._recorder.add(connection, changes, now, awaiting)
        self._deaths.add_endings(connection, ended, wrapped_ids, now)
        return answers, bool(changes)

    def _admit(self, connection: sa.Connection, report: Report, nodes: dict[str, Node], now: float) -> None:
        node = nodes.get(report.node)
        if node is None:
            # Count before reading the fact. Another replica may store its first simulated node between the two.
            node_count = count_nodes(connection)
            if node_count >= MAX_NODES:
                raise RequestError(409, f"This server knows {MAX_NODES} nodes, its limit. `gpuroom forget` old ones.")
            if report.simulated and not read_fact(connection, "simulated"):
                if node_count or nodes:
                    raise RequestError(
                        409, "This server holds real data, so it takes no simulated. Use another --data."
                    )
                write_fact(connection, "simulated", 1)
        elif report.simulated != node.state.simulated:
            raise RequestError(409, f"The name '{node.name}' cannot serve a real and a simulated node. Use --node.")
        elif report.reading and report.agent != node.state.agent:
            held_since = max(node.state.last_seen, read_fact(connection, "serving_since") or 0)
            if now - held_since < _NAME_RESERVED_S:
                nodes[node.name] = node.changed(name_conflict_at=now)
                message = (
                    f"Another agent already reports as '{node.name}'. Give this one a name of its own with --node."
                )
                raise RequestError(409, message)

    def _apply_reading(
        self, report: Report, reading: Reading, node: Node | None, now: float
    ) -> tuple[Node, list[AlertChange]]:
        old = node.state if node else NodeState(report.agent, report.instance, 0, now, now, reading, report.simulated)
        before, old = old, follow_claims(old, reading.gpus, report.ledger, report.node, now)
        claims = claims_for_rules(before, old, reading, now)
        drained = [gpu.device.uuid for gpu in reading.gpus if old.drains and drain_reason(gpu, old.drains) is not None]
        alerts, changes = evaluate_alerts(
            RuleInput(report.node, reading, self._settings.policy, old.alerts, claims), now, drained
        )
        state = structs.replace(
            old,
            agent=report.agent,
            instance=report.instance,
            sequence=report.sequence,
            last_seen=now,
            taken_at=report.taken_at,
            reading=reading,
            alerts=alerts,
            name_conflict_at=old.name_conflict_at if report.agent == old.agent else None,
        )
        return Node(report.node, state), changes


def _in_server_time(report: Report, now: float) -> Report:
    """Shift a report's times by its agent's measured clock offset. Times in the future are corrected or dropped."""
    offset_s = report.clock_offset_s or 0.0
    late_s = now - report.taken_at - offset_s
    unmeasured = report.clock_offset_s is None and report.reading is not None
    if late_s < -_CLOCK_TOLERANCE_S or (unmeasured and late_s > _CLOCK_TOLERANCE_S):
        offset_s = now - report.taken_at
    shift_s, latest = round(offset_s), now + 2 * _CLOCK_TOLERANCE_S
    envelopes = [structs.replace(e, start=e.start + shift_s) for e in report.envelopes] if shift_s else report.envelopes

    def corrected(at: float) -> float:
        return max(0.0, min(now, at + offset_s))

    return structs.replace(
        report,
        taken_at=max(0.0, report.taken_at + offset_s),
        clock_offset_s=offset_s,
        envelopes=[envelope for envelope in envelopes if 0 <= envelope.start <= latest - len(envelope.min_bytes)],
        endings=[structs.replace(e, ended_at=corrected(e.ended_at)) for e in report.endings],
        jobs=[
            structs.replace(j, started_at=corrected(j.started_at), seen_at=corrected(j.seen_at)) for j in report.jobs
        ],
    )


def _is_current(report: Report, node: Node | None, now: float) -> bool:
    if now - report.taken_at > CURRENT_WITHIN_S:
        return False
    if node is None or not node.is_up(now):
        return True
    if report.instance == node.state.instance:
        return report.sequence > node.state.sequence
    return report.taken_at >= node.state.taken_at


def _endings(report: Report, node: Node | None) -> list[Ended]:
    """Add the claim to each ending, so that `why` can find the exit status and a neighbour that took its room."""
    for ending in report.endings:
        if node and (claim_id := node.state.matches.get(ending.process.id)):
            identity = structs.replace(ending.process.identity, claim_id=claim_id)
            ending.process = structs.replace(ending.process, identity=identity)
    add_claims_to_endings(report, node.state if node else None)
    return [Ended(report.node, ending, report.simulated) for ending in report.endings]


def _wrapped_claim_ids(ended: Sequence[Ended], nodes: dict[str, Node], now: float) -> set[str]:
    """The claims on the nodes of these endings that have a launch, and so will get an outcome."""
    states = (nodes[name].state for name in {each.node for each in ended} if name in nodes)
    return {claim.id for state in states for claim in state.held_claims(now) if claim.pid}
