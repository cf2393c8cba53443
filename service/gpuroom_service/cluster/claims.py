"""Grant, renew and release claims. Each change is one transaction, so launches at the same moment cannot collide."""

import secrets
from collections.abc import Callable, Iterable

import sqlalchemy as sa

from gpuroom_core.errors import RequestError
from gpuroom_core.placement import life_cycle
from gpuroom_core.placement.claims import RENEWALS_PER_TTL, Claim, PlacementRequest
from gpuroom_core.views import alert_view
from gpuroom_core.wire.api import Advice, ClaimRequest, Grant, Outcome
from gpuroom_core.wire.scrubbing import without_job_text
from gpuroom_service.store.claims import SqlClaimStore
from gpuroom_service.store.database import lock
from gpuroom_service.store.endings import record_run
from gpuroom_service.store.nodes import Node, NodeStore
from gpuroom_service.store.tokens import new_secret
from gpuroom_service.store.writer import Urgency, Writer

MAX_CLAIMS_PER_HOLDER = 500
MAX_WAITING_CLAIMS = 2000
# Each renewal is a commit with priority over reports. To stay below this rate, claims of running jobs get a longer TTL.
RENEWALS_PER_S = 15


class ClaimService:
    """In the methods that take `secret`, None means that the caller is an admin."""

    def __init__(self, writer: Writer, nodes: NodeStore, clock: Callable[[], float], *, hide_commands: bool) -> None:
        self._writer, self._nodes, self._clock, self._hide_commands = writer, nodes, clock, hide_commands
        self._min_ttl_s = 0.0

    def pace_renewals(self, cluster: Iterable[Node]) -> None:
        running = sum(bool(claim.pid) for node in cluster for claim in node.state.claims)
        self._min_ttl_s = RENEWALS_PER_TTL * running / RENEWALS_PER_S

    def advise(self, connection: sa.Connection, body: ClaimRequest) -> Advice:
        return life_cycle.advise(SqlClaimStore(connection, self._nodes, self._clock()), PlacementRequest.from_api(body))

    def create(self, body: ClaimRequest, caller: str) -> Grant:
        request, secret = PlacementRequest.from_api(body), new_secret("claim")

        def change(connection: sa.Connection) -> Grant:
            store, now = self._lock_store(connection)
            if store.begin_new(f"{caller}/{body.user or ''}", secret) >= MAX_CLAIMS_PER_HOLDER:
                message = f"You hold {MAX_CLAIMS_PER_HOLDER} claims, the limit. Wait for some to end."
                raise RequestError(429, message, "queue_full")
            if body.wait and len(store.waiting_ahead(request.node)) >= MAX_WAITING_CLAIMS:
                message = f"{MAX_WAITING_CLAIMS} claims are waiting, the limit. Try again later."
                raise RequestError(429, message, "queue_full")
            claim = Claim(secrets.token_hex(8), request, body.user, now, now, body.ttl_seconds, body.pid)
            return self._with_node_facts(life_cycle.place(store, claim, now, may_wait=body.wait), store)

        grant = self._writer.commit(change, Urgency.CLAIM)
        grant.secret = secret
        return grant

    def renew(self, claim_id: str, secret: str | None) -> Grant:
        def change(connection: sa.Connection) -> Grant:
            store, now = self._lock_store(connection)
            claim = store.load(claim_id, secret)
            # A wrapper that was disconnected or suspended still has a running job, so its expired claim is restored.
            if claim.node and not claim.pid:
                live = store.locked_node(claim.node).live_claims(now)
                if not any(other.id == claim.id for other in live):
                    raise RequestError(404, "This claim has ended. Take a new one.")
            return self._with_node_facts(
                life_cycle.renew(store, claim, now, self._min_ttl_s if claim.pid else 0), store
            )

        return self._writer.commit(change, Urgency.CLAIM)

    def release(self, claim_id: str, secret: str | None, outcome: Outcome | None = None) -> None:
        def change(connection: sa.Connection) -> None:
            store, now = self._lock_store(connection)
            claim = store.load(claim_id, secret)
            store.remove(claim)
            if outcome:
                nodes = self._nodes.some(connection, claim.node) if claim.node else []
                if outcome.facts and (self._hide_commands or any(map(self._hides_commands, nodes))):
                    outcome.facts = without_job_text(outcome.facts)
                record_run(connection, claim_id, claim.user, outcome, now)

        self._writer.commit(change, Urgency.CLAIM)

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
            own = (alert for alert in node.state.alerts.values() if alert.finding.uuid in uuids)
            grant.alerts = [alert_view(node.name, alert, simulated=node.state.simulated) for alert in own]
            grant.hide_commands = self._hides_commands(node)
        return grant
