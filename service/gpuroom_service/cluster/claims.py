"""Grant, renew and release claims. Each change is one transaction, so launches at the same moment cannot collide."""

import contextlib
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator

import sqlalchemy as sa
from msgspec import structs

from gpuroom_core.alerts.finding import Alert
from gpuroom_core.alerts.view import alert_view
from gpuroom_core.errors import NoRoom, RequestError
from gpuroom_core.placement import life_cycle
from gpuroom_core.placement.claim_keys import id_of_secret, secret_of_key
from gpuroom_core.placement.claims import RENEWALS_PER_TTL, is_well_formed, parse_request
from gpuroom_core.placement.decision import other_nodes_with_room
from gpuroom_core.placement.request_words import describe_other_nodes
from gpuroom_core.wire.api import Advice, ClaimRequest, EndedRun, Grant, NodeClaim, Outcome
from gpuroom_core.wire.claim import Claim, PlacementRequest
from gpuroom_core.wire.scrubbing import outcome_without_job_text
from gpuroom_service.notify.deaths import Deaths
from gpuroom_service.store.claims import SqlClaimStore
from gpuroom_service.store.database import Database, lock
from gpuroom_service.store.endings import has_run, record_run
from gpuroom_service.store.nodes import Node, NodeStore
from gpuroom_service.store.writer import Urgency, Writer

MAX_CLAIMS_PER_HOLDER = 500
MAX_WAITING_CLAIMS = 2000
# Each renewal is a commit with priority over reports. To stay below this rate, claims of running jobs get a longer TTL.
RENEWALS_PER_S = 15
_MAX_NAMED_NODES = 5
_NO_SUCH_CLAIM = "No claim has this id; it may have ended."


class ClaimService:
    """In the methods that take `secret`, None means that the caller is an admin."""

    def __init__(
        self,
        database: Database,
        writer: Writer,
        nodes: NodeStore,
        deaths: Deaths,
        clock: Callable[[], float],
        *,
        hide_commands: bool,
    ) -> None:
        self._database, self._writer, self._nodes, self._deaths = database, writer, nodes, deaths
        self._clock, self._hide_commands, self._min_ttl_s = clock, hide_commands, 0.0

    def pace_renewals(self, cluster: Iterable[Node]) -> None:
        running = sum(bool(claim.pid) for node in cluster for claim in node.state.claims)
        self._min_ttl_s = RENEWALS_PER_TTL * running / RENEWALS_PER_S

    def advise(self, body: ClaimRequest) -> Advice:
        request = parse_request(body)
        with self._naming_another_node(request):
            return self._advise(request)

    def create(self, body: ClaimRequest, caller: str, key: str | None = None) -> Grant:
        """A request with the `key` of an earlier one renews that claim, and takes no second one."""
        request, secret = parse_request(body), secret_of_key(key or secrets.token_hex(20))
        claim_id, holder = id_of_secret(secret), f"{caller}/{body.user or ''}"

        def change(connection: sa.Connection) -> Grant:
            store, now = self._lock_store(connection)
            if key and (earlier := store.load(claim_id, secret, holder)):
                if structs.replace(earlier.request, node=None) != structs.replace(request, node=None):
                    raise RequestError(422, "This Idempotency-Key was used for another request. Use a new one.")
                if earlier.waiting or _is_held(earlier, store, now):
                    return self._renew(earlier, store, now)
                store.remove(claim_id, earlier.node)
            self._begin_new(store, holder, secret)
            if body.wait and len(store.waiting_ahead(request.node)) >= MAX_WAITING_CLAIMS:
                message = f"{MAX_WAITING_CLAIMS} claims are waiting, the limit. Try again later."
                raise RequestError(429, message, "queue_full")
            claim = Claim(claim_id, request, body.user, now, now, body.ttl_seconds, body.pid)
            return self._with_node_facts(life_cycle.place(store, claim, now, may_wait=body.wait), store)

        with self._naming_another_node(request):
            grant = self._writer.commit(change, Urgency.CLAIM)
        grant.secret = secret
        return grant

    def register(self, body: NodeClaim, caller: str) -> Grant:
        """Its job already runs, so it is kept even if it does not fit. An alert then tells the owners."""
        claim = body.claim
        if claim.id != id_of_secret(body.secret) or claim.waiting or not is_well_formed(claim):
            raise RequestError(422, "This is not a claim that a node has granted. To ask for one, use `POST claims`.")

        def change(connection: sa.Connection) -> Grant:
            store, now = self._lock_store(connection)
            _refuse_if_released(claim.id, store)
            owners = (node for node in store.read_nodes(None) if _has_gpus(node, claim.held_bytes))
            if (node := max(owners, key=lambda node: node.state.last_seen, default=None)) is None:
                raise RequestError(404, "No agent reports this claim's GPUs.", "unknown_node")
            if store.load(claim.id, body.secret) is None:
                self._begin_new(store, f"{caller}/{claim.user or ''}", body.secret)
            # A launch sends its claim just after renewing it, which gives the difference between the clocks.
            shifted = claim.shifted(now + claim.ttl_s - claim.expires_at)
            return self._renew(structs.replace(shifted, node=node.name), store, now)

        return self._writer.commit(change, Urgency.CLAIM)

    def renew(self, claim_id: str, secret: str | None) -> Grant:
        def change(connection: sa.Connection) -> Grant:
            store, now = self._lock_store(connection)
            if (claim := store.load(claim_id, secret)) is None:
                _refuse_if_released(claim_id, store)
                raise RequestError(404, _NO_SUCH_CLAIM)
            # A launch that was disconnected or suspended still has a running job, so its expired claim is restored.
            if not (claim.waiting or claim.pid or _is_held(claim, store, now)):
                raise RequestError(404, "This claim has ended. Take a new one.")
            return self._renew(claim, store, now)

        return self._writer.commit(change, Urgency.CLAIM)

    def release(self, claim_id: str, secret: str | None, outcome: Outcome | None = None) -> None:
        def change(connection: sa.Connection) -> None:
            store, _ = self._lock_store(connection)
            claim = store.load(claim_id, secret)
            if claim is None and (secret is None or id_of_secret(secret) == claim_id):
                claim = _find_on_nodes(claim_id, store)
            if claim is None:
                raise RequestError(404, _NO_SUCH_CLAIM)
            self._end(connection, store, claim_id, claim, claim.user, outcome)

        self._writer.commit(change, Urgency.CLAIM)

    def record_ended_run(self, run: EndedRun) -> None:
        def change(connection: sa.Connection) -> None:
            store, _ = self._lock_store(connection)
            claim = store.load(run.claim_id, run.secret)
            if claim is None and id_of_secret(run.secret) != run.claim_id:
                raise RequestError(403, "This is not the secret of that claim.")
            claim = claim or _find_on_nodes(run.claim_id, store)
            self._end(connection, store, run.claim_id, claim, claim.user if claim else run.user, run.outcome)

        self._writer.commit(change, Urgency.CLAIM)

    def _end(
        self,
        connection: sa.Connection,
        store: SqlClaimStore,
        claim_id: str,
        claim: Claim | None,
        user: str | None,
        outcome: Outcome | None,
    ) -> None:
        node_name = (claim.node or claim.request.node) if claim else None
        store.remove(claim_id, node_name)
        # An outcome can arrive twice, from the agent and from the user's next command. The first one is kept.
        if outcome and not has_run(connection, claim_id):
            node_name, now = node_name or (outcome.job.node if outcome.job else None), self._clock()
            nodes = store.read_nodes(node_name) if node_name else []
            if self._hide_commands or any(map(self._hides_commands, nodes)):
                outcome = outcome_without_job_text(outcome)
            record_run(connection, claim_id, user, node_name, outcome, now)
            self._deaths.add_outcome(connection, claim_id, node_name or "an unknown node", user, outcome, now)

    def _renew(self, claim: Claim, store: SqlClaimStore, now: float) -> Grant:
        return self._with_node_facts(life_cycle.renew(store, claim, now, self._min_ttl_s if claim.pid else 0), store)

    def _begin_new(self, store: SqlClaimStore, holder: str, secret: str) -> None:
        if store.begin_new(id_of_secret(secret), holder, secret) >= MAX_CLAIMS_PER_HOLDER:
            message = f"You hold {MAX_CLAIMS_PER_HOLDER} claims, the limit. Wait for some to end."
            raise RequestError(429, message, "queue_full")

    def _advise(self, request: PlacementRequest) -> Advice:
        with self._database.read() as connection:
            return life_cycle.advise(SqlClaimStore(connection, self._nodes, self._clock()), request)

    @contextlib.contextmanager
    def _naming_another_node(self, request: PlacementRequest) -> Iterator[None]:
        """Add to a refusal where the request would fit. This runs outside the lock, because it reads every node."""
        try:
            yield
        except NoRoom as refusal:
            if refusal.code != "unknown_node" and (request.node or request.uuids):
                refusal.nodes_with_room = self._other_nodes_with_room(request)
                refusal.reasons += describe_other_nodes(refusal.nodes_with_room)
            raise

    def _other_nodes_with_room(self, request: PlacementRequest) -> list[str]:
        with self._database.read() as connection:
            store = SqlClaimStore(connection, self._nodes, self._clock())
            return other_nodes_with_room(request, store.nodes(None), store.waiting_ahead(None), _MAX_NAMED_NODES)

    def _lock_store(self, connection: sa.Connection) -> tuple[SqlClaimStore, float]:
        lock(connection, "claims")
        now = self._clock()
        return SqlClaimStore(connection, self._nodes, now), now

    def _hides_commands(self, node: Node) -> bool:
        return self._hide_commands or node.state.reading.hides_commands

    def _with_node_facts(self, grant: Grant, store: SqlClaimStore) -> Grant:
        if grant.node is not None:
            node = store.locked_node(grant.node)
            uuids = {uuid for claim in node.state.claims if claim.id == grant.id for uuid in claim.held_bytes}
            own = (alert for alert in node.state.alerts.values() if _concerns(alert, grant.id, uuids))
            grant.alerts = [
                alert_view(node.name, alert, self._clock(), simulated=node.state.simulated) for alert in own
            ]
            grant.released_ids = [claim.id for claim in node.state.ledger_claims if claim.id in node.state.released]
            grant.hide_commands = self._hides_commands(node)
        return grant


def _concerns(alert: Alert, claim_id: str, uuids: Collection[str]) -> bool:
    return alert.finding.uuid in uuids or claim_id in alert.finding.claimed_bytes


def _is_held(claim: Claim, store: SqlClaimStore, now: float) -> bool:
    return any(other.id == claim.id for other in store.locked_node(claim.node or "").state.own_claims(now))


def _has_gpus(node: Node, uuids: Collection[str]) -> bool:
    return any(gpu.device.uuid in uuids for gpu in node.state.reading.gpus)


def _find_on_nodes(claim_id: str, store: SqlClaimStore) -> Claim | None:
    """A claim that has no row, because only its node's ledger has told the server about it."""
    states = (node.state for node in store.read_nodes(None) if claim_id not in node.state.released)
    return next((c for state in states for c in (*state.claims, *state.ledger_claims) if c.id == claim_id), None)


def _refuse_if_released(claim_id: str, store: SqlClaimStore) -> None:
    if any(claim_id in node.state.released for node in store.read_nodes(None)):
        raise RequestError(404, "This claim has been released.", "claim_released")
