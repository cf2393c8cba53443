"""Claims in the database. Each has a row in `claims`, and a held one is also in its node's state."""

import secrets

import msgspec
import sqlalchemy as sa
from msgspec import structs

from gpuroom_core.errors import RequestError
from gpuroom_core.placement.claims import WAITING_TTL_S, Claim
from gpuroom_core.placement.room import NodeCapacity
from gpuroom_service.store.database import lock
from gpuroom_service.store.nodes import Node, NodeStore
from gpuroom_service.store.schema import claims
from gpuroom_service.store.tokens import digest

MAX_CLAIMS_PER_NODE = 1000

_decode_claim = msgspec.msgpack.Decoder(Claim).decode
# These are built once, because building a statement costs more than running it.
_THIS, _LIVE = claims.c.id == sa.bindparam("claim_id"), claims.c.expires_at > sa.bindparam("now")
_FIND, _INSERT = sa.select(claims).where(_THIS), sa.insert(claims)
_UPDATE, _DELETE = sa.update(claims).where(_THIS), sa.delete(claims).where(_THIS)
_COUNT_HELD = sa.select(sa.func.count()).where(claims.c.holder == sa.bindparam("holder"), _LIVE)


class SqlClaimStore:
    """A ClaimStore for one transaction. Before a claim is saved, call either `begin_new` or `load`."""

    def __init__(self, connection: sa.Connection, nodes: NodeStore, now: float) -> None:
        self._connection, self._nodes, self._now = connection, nodes, now
        self._new_columns: dict[str, object] | None = None
        self._position: int | None = None  # in the queue; a new claim is last
        self._was_held = False
        self._waiting: dict[str | None, list[Claim]] = {}
        self._locked: dict[str, Node] = {}

    def begin_new(self, holder: str, secret: str) -> int:
        """Returns how many live claims this holder has already."""
        self._new_columns = {"secret_hash": digest(secret), "holder": holder}
        return self._connection.scalar(_COUNT_HELD, {"holder": holder, "now": self._now}) or 0

    def load(self, claim_id: str, secret: str | None) -> Claim:
        """`secret` is None for an admin."""
        row = self._connection.execute(_FIND, {"claim_id": claim_id}).first()
        if row is None:
            raise RequestError(404, "No claim has this id; it may have ended.")
        if secret is not None and not secrets.compare_digest(digest(secret), row.secret_hash):
            raise RequestError(403, "This needs the claim's own secret, or an admin token, as the bearer token.")
        self._position, self._was_held = row.position, not row.waiting
        return _decode_claim(row.claim)

    def nodes(self, name: str | None) -> list[NodeCapacity]:
        return [node.capacity(self._now) for node in self._nodes.some(self._connection, name)]

    def lock_node(self, name: str) -> NodeCapacity:
        return self.locked_node(name).capacity(self._now)

    def locked_node(self, name: str) -> Node:
        if name not in self._locked:
            self._locked[name] = self._nodes.lock_one(self._connection, name)
        return self._locked[name]

    def waiting_ahead(self, node: str | None) -> list[Claim]:
        if node not in self._waiting:
            self._waiting[node] = waiting_claims(self._connection, self._now, node, self._position)
        return self._waiting[node]

    def save(self, claim: Claim) -> NodeCapacity | None:
        columns = {
            "id": claim.id,
            "waiting": claim.waiting,
            "node": claim.node or claim.request.node,
            "expires_at": claim.expires_at,
            "claim": msgspec.msgpack.encode(claim),
        }
        if self._new_columns:
            self._connection.execute(_INSERT, self._new_columns | columns)
        else:
            self._connection.execute(_UPDATE, {"claim_id": claim.id} | columns)
        if claim.node is None:
            return None
        node = self.locked_node(claim.node)
        others = [other for other in node.live_claims(self._now) if other.id != claim.id]
        if len(others) >= MAX_CLAIMS_PER_NODE and not self._was_held:
            message = f"{node.name} has {MAX_CLAIMS_PER_NODE} claims, the limit. Try again later."
            raise RequestError(429, message, "queue_full")
        node = self._locked[node.name] = node.changed(claims=[*others, claim])
        self._nodes.save(self._connection, [node])
        return node.capacity(self._now)

    def remove(self, claim: Claim) -> None:
        for node in self._nodes.lock(self._connection, [claim.node] if claim.node else []).values():
            others = [other for other in node.state.claims if other.id != claim.id]
            self._nodes.save(self._connection, [node.changed(claims=others)])
        self._connection.execute(_DELETE, {"claim_id": claim.id})


def waiting_claims(connection: sa.Connection, now: float, node: str | None, before: int | None = None) -> list[Claim]:
    """The waiting claims that could use `node` (all if None) and are ahead of position `before`. Oldest first."""
    query = sa.select(claims.c.claim).where(claims.c.waiting == sa.true(), claims.c.expires_at > now)
    if node is not None:
        query = query.where((claims.c.node == node) | claims.c.node.is_(None))
    if before is not None:
        query = query.where(claims.c.position < before)
    return [_decode_claim(packed) for packed in connection.scalars(query.order_by(claims.c.position))]


def prolong_claims(connection: sa.Connection, nodes: NodeStore, cut_off_at: float, now: float) -> None:
    """After an outage, extend the claims that could not be renewed during it."""
    lock(connection, "claims")

    def prolonged(claim: Claim) -> Claim:
        renewable = claim.pid and claim.expires_at > cut_off_at
        return structs.replace(claim, expires_at=max(claim.expires_at, now + claim.ttl_s)) if renewable else claim

    holding = nodes.lock(connection, [node.name for node in nodes.all(connection) if node.state.claims]).values()
    nodes.save(connection, [node.changed(claims=[prolonged(claim) for claim in node.state.claims]) for node in holding])
    waited = claims.c.waiting & (claims.c.expires_at > cut_off_at)
    connection.execute(sa.update(claims).where(waited).values(expires_at=now + WAITING_TTL_S))
