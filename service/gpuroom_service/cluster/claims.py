"""Grant, renew and release claims. Each change is one transaction, so launches at the same moment cannot collide."""

import secrets
from collections.abc import Callable, Iterable

import msgspec
import sqlalchemy as sa
from msgspec import structs

from gpuroom_core.errors import RequestError
from gpuroom_core.placement.claims import RENEWALS_PER_TTL, WAITING_TTL_S, Claim, PlacementRequest
from gpuroom_core.placement.decision import Decision, decide, try_grant
from gpuroom_core.views import alert_view, grant_view
from gpuroom_core.wire.api import ClaimRequest, Grant, Outcome
from gpuroom_service.store.database import lock
from gpuroom_service.store.endings import record_run
from gpuroom_service.store.nodes import Node, NodeStore
from gpuroom_service.store.schema import claims
from gpuroom_service.store.tokens import digest, new_secret
from gpuroom_service.store.writer import Urgency, Writer

MAX_CLAIMS_PER_HOLDER = 500
MAX_CLAIMS_PER_NODE = 1000
MAX_WAITING_CLAIMS = 2000
# Each renewal is a commit that goes before reports. Past this rate, running jobs' claims last longer instead.
RENEWALS_PER_S = 15

_decode_claim = msgspec.msgpack.Decoder(Claim).decode
# Building a statement costs more than running it.
_THIS, _LIVE = claims.c.id == sa.bindparam("claim_id"), claims.c.expires_at > sa.bindparam("now")
_FIND, _INSERT = sa.select(claims).where(_THIS), sa.insert(claims)
_UPDATE, _DELETE = sa.update(claims).where(_THIS), sa.delete(claims).where(_THIS)
_COUNT_HELD = sa.select(sa.func.count()).where(claims.c.holder == sa.bindparam("holder"), _LIVE)


class PlacementRefused(Exception):
    def __init__(self, decision: Decision) -> None:
        self.decision = decision


class ClaimService:
    """Where a method takes `secret`, None stands for an admin."""

    def __init__(self, writer: Writer, nodes: NodeStore, clock: Callable[[], float]) -> None:
        self._writer, self._nodes, self._clock = writer, nodes, clock
        self._least_ttl_s = 0.0

    def pace_renewals(self, cluster: Iterable[Node]) -> None:
        running = sum(bool(claim.pid) for node in cluster for claim in node.state.claims)
        self._least_ttl_s = RENEWALS_PER_TTL * running / RENEWALS_PER_S

    def advise(self, connection: sa.Connection, wish: PlacementRequest) -> tuple[Decision, Node]:
        now, nodes = self._clock(), self._nodes.some(connection, wish.node)
        decision = decide(wish, (node.capacity(now) for node in nodes), waiting_claims(connection, now, wish.node))
        if decision.node is None:
            raise PlacementRefused(decision)
        return decision, next(node for node in nodes if node.name == decision.node.node)

    def create(self, request: ClaimRequest, caller: str) -> Grant:
        wish, secret, holder = request.wish(), new_secret("claim"), f"{caller}/{request.user or ''}"

        def change(connection: sa.Connection) -> Grant:
            lock(connection, "claims")
            now = self._clock()
            earlier = waiting_claims(connection, now, wish.node)
            if (connection.scalar(_COUNT_HELD, {"holder": holder, "now": now}) or 0) >= MAX_CLAIMS_PER_HOLDER:
                raise RequestError(429, f"You hold {MAX_CLAIMS_PER_HOLDER} claims, the limit. Wait for some to end.")
            if request.wait and len(earlier) >= MAX_WAITING_CLAIMS:
                raise RequestError(429, f"{MAX_WAITING_CLAIMS} claims are waiting, the limit. Try again later.")
            claim = Claim(secrets.token_hex(8), wish, request.user, now, now, request.ttl_seconds, request.pid)
            claim, grant = self._place(connection, claim, earlier, now, may_wait=request.wait)
            connection.execute(_INSERT, {"secret_hash": digest(secret), "holder": holder} | _columns(claim))
            grant.secret = secret
            return grant

        return self._writer.commit(change, Urgency.CLAIM)

    def renew(self, claim_id: str, secret: str | None) -> Grant:
        """For a waiting claim, this is also its turn to be granted."""

        def change(connection: sa.Connection) -> Grant:
            lock(connection, "claims")
            now = self._clock()
            position, claim = _find(connection, claim_id, secret)
            if claim.waiting:
                earlier = waiting_claims(connection, now, claim.request.node, before=position)
                claim, grant = self._place(connection, claim, earlier, now, may_wait=True)
            else:
                claim, grant = self._extend(connection, claim, now)
            connection.execute(_UPDATE, {"claim_id": claim_id} | _columns(claim))
            return grant

        return self._writer.commit(change, Urgency.CLAIM)

    def release(self, claim_id: str, secret: str | None, outcome: Outcome | None = None) -> None:
        def change(connection: sa.Connection) -> None:
            lock(connection, "claims")
            _, claim = _find(connection, claim_id, secret)
            for node in self._nodes.lock(connection, [claim.node] if claim.node else []).values():
                others = [other for other in node.state.claims if other.id != claim_id]
                self._nodes.save(connection, [node.changed(claims=others)])
            connection.execute(_DELETE, {"claim_id": claim_id})
            if outcome:
                record_run(connection, claim_id, claim.user, outcome, self._clock())

        self._writer.commit(change, Urgency.CLAIM)

    def _place(
        self, connection: sa.Connection, claim: Claim, earlier: list[Claim], now: float, *, may_wait: bool
    ) -> tuple[Claim, Grant]:
        cluster = [node.capacity(now) for node in self._nodes.some(connection, claim.request.node)]
        placed, decision = try_grant(claim, cluster, earlier, now)
        if placed.node is not None:
            node = self._nodes.lock_one(connection, placed.node)
            # Another replica may have stored a report since the cluster was read.
            placed, confirmed = try_grant(claim, [node.capacity(now)], earlier, now)
            if placed.node is not None:
                if len(node.live_claims(now)) >= MAX_CLAIMS_PER_NODE:
                    raise RequestError(
                        429, f"{node.name} has {MAX_CLAIMS_PER_NODE} claims, the limit. Try again later."
                    )
                return placed, self._hold(connection, node, placed, decision.reasons, now)
            decision = structs.replace(confirmed, refusal="no_room")
        if not may_wait or decision.refusal != "no_room":
            raise PlacementRefused(decision)
        return placed, grant_view(placed, None, now, decision.reasons)

    def _extend(self, connection: sa.Connection, claim: Claim, now: float) -> tuple[Claim, Grant]:
        node = self._nodes.lock_one(connection, claim.node or "")
        # A wrapper that was cut off or suspended still has its job running, so its claim comes back.
        if not claim.pid and not any(live.id == claim.id for live in node.live_claims(now)):
            raise RequestError(404, "This claim has ended. Take a new one.")
        claim = structs.replace(claim, expires_at=now + max(claim.ttl_s, self._least_ttl_s if claim.pid else 0))
        return claim, self._hold(connection, node, claim, [], now)

    def _hold(self, connection: sa.Connection, node: Node, claim: Claim, reasons: list[str], now: float) -> Grant:
        node = node.changed(claims=[*(other for other in node.live_claims(now) if other.id != claim.id), claim])
        self._nodes.save(connection, [node])
        grant = grant_view(claim, node.capacity(now), node.state.taken_at, reasons)
        grant.ask_again_seconds = round((claim.expires_at - now) / RENEWALS_PER_TTL, 2)
        grant.alerts = [
            alert_view(node.name, alert, simulated=node.state.simulated)
            for alert in node.state.alerts.values()
            if alert.finding.uuid in claim.held_bytes
        ]
        return grant


def waiting_claims(connection: sa.Connection, now: float, node: str | None, before: int | None = None) -> list[Claim]:
    """Those that may want `node`, or any, and stand before the position `before`. Oldest first."""
    query = sa.select(claims.c.claim).where(claims.c.waiting == sa.true(), claims.c.expires_at > now)
    if node is not None:
        query = query.where((claims.c.node == node) | claims.c.node.is_(None))
    if before is not None:
        query = query.where(claims.c.position < before)
    return [_decode_claim(packed) for packed in connection.scalars(query.order_by(claims.c.position))]


def prolong_claims(connection: sa.Connection, nodes: NodeStore, cut_off_at: float, now: float) -> None:
    """After an outage, give the claims that could not be renewed in it the time to be."""
    lock(connection, "claims")

    def prolonged(claim: Claim) -> Claim:
        renewable = claim.pid and claim.expires_at > cut_off_at
        return structs.replace(claim, expires_at=max(claim.expires_at, now + claim.ttl_s)) if renewable else claim

    holding = nodes.lock(connection, [node.name for node in nodes.all(connection) if node.state.claims]).values()
    nodes.save(connection, [node.changed(claims=[prolonged(claim) for claim in node.state.claims]) for node in holding])
    waited = claims.c.waiting & (claims.c.expires_at > cut_off_at)
    connection.execute(sa.update(claims).where(waited).values(expires_at=now + WAITING_TTL_S))


def _find(connection: sa.Connection, claim_id: str, secret: str | None) -> tuple[int, Claim]:
    row = connection.execute(_FIND, {"claim_id": claim_id}).first()
    if row is None:
        raise RequestError(404, "No claim has this id; it may have ended.")
    if secret is not None and not secrets.compare_digest(digest(secret), row.secret_hash):
        raise RequestError(403, "This needs the claim's own secret, or an admin token, as the bearer token.")
    return row.position, _decode_claim(row.claim)


def _columns(claim: Claim) -> dict[str, object]:
    return {
        "id": claim.id,
        "waiting": claim.waiting,
        "node": claim.node or claim.request.node,
        "expires_at": claim.expires_at,
        "claim": msgspec.msgpack.encode(claim),
    }
