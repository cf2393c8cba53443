"""Claims in the database. Each has a row in `claims`, and a held one is also in its node's state."""

import secrets
from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from gpuroom_core.errors import RequestError
from gpuroom_core.placement.claims import WAITING_TTL_S
from gpuroom_core.placement.room import NodeCapacity
from gpuroom_core.wire.claim import MAX_CLAIMS_PER_NODE, Claim
from gpuroom_service.store.database import lock
from gpuroom_service.store.nodes import Node, NodeStore
from gpuroom_service.store.schema import claims
from gpuroom_service.store.tokens import digest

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
        self._new_id: str | None = None
        self._loaded: Claim | None = None
        self._read: dict[str | None, list[Node]] = {}
        self._waiting: dict[str | None, list[Claim]] = {}
        self._locked: dict[str, Node] = {}

    def begin_new(self, claim_id: str, holder: str, secret: str) -> int:
        """Returns how many live claims this holder has already."""
        self._new_id = claim_id
        self._new_columns = {"secret_hash": digest(secret), "holder": holder}
        return self._connection.scalar(_COUNT_HELD, {"holder": holder, "now": self._now}) or 0

    def load(self, claim_id: str, secret: str | None, holder: str | None = None) -> Claim | None:
        """`secret` is None for an admin. With `holder`, the claim must be that holder's."""
        row = self._connection.execute(_FIND, {"claim_id": claim_id}).first()
        if row is None:
            return None
        if secret is not None and not secrets.compare_digest(digest(secret), row.secret_hash):
            raise RequestError(403, "This needs the claim's own secret, or an admin token, as the bearer token.")
        if holder not in (None, row.holder):
            raise RequestError(422, "Another caller has used this Idempotency-Key. Use a random one.")
        self._loaded = _decode_claim(row.claim)
        return self._loaded

    def nodes(self, name: str | None) -> list[NodeCapacity]:
        return [node.capacity(self._now) for node in self.read_nodes(name)]

    def read_nodes(self, name: str | None) -> list[Node]:
        if name not in self._read:
            self._read[name] = self._nodes.some(self._connection, name)
        return self._read[name]

    def lock_node(self, name: str) -> NodeCapacity:
        return self.locked_node(name).capacity(self._now)

    def locked_node(self, name: str) -> Node:
        if name not in self._locked:
            self._locked[name] = self._nodes.lock_one(self._connection, name)
        return self._locked[name]

    def waiting_ahead(self, node: str | None) -> list[Claim]:
        if node not in self._waiting:
            queue = waiting_claims(self._connection, self._now, node, self.read_nodes(node))
            ids, own = [claim.id for claim in queue], self._loaded
            if (own_id := own.id if own else self._new_id) in ids:
                queue = queue[: ids.index(own_id)]
            elif own:  # It has lapsed, and gets its old place back.
                queue = [claim for claim in queue if claim.created_at <= own.created_at]
            self._waiting[node] = queue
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
        others = [other for other in node.state.own_claims(self._now) if other.id != claim.id]
        if len(others) >= MAX_CLAIMS_PER_NODE and (self._loaded is None or self._loaded.waiting):
            message = f"{node.name} has {MAX_CLAIMS_PER_NODE} claims, the limit. Try again later."
            raise RequestError(429, message, "queue_full")
        released = {id: at for id, at in node.state.released.items() if id != claim.id}
        node = self._locked[node.name] = node.changed(claims=[*others, claim], released=released)
        self._nodes.save(self._connection, [node])
        return node.capacity(self._now)

    def remove(self, claim_id: str, node_name: str | None) -> None:
        for node in self._nodes.lock(self._connection, [node_name] if node_name else []).values():
            self._nodes.save(self._connection, [Node(node.name, node.state.without_claim(claim_id, self._now))])
        self._connection.execute(_DELETE, {"claim_id": claim_id})
        self._loaded, self._read, self._locked = None, {}, {}


def waiting_claims(connection: sa.Connection, now: float, name: str | None, nodes: Sequence[Node]) -> list[Claim]:
    """The claims that wait for the node `name`, or for any if it is None. `nodes` are those nodes. Oldest first."""
    query = sa.select(claims.c.claim).where(claims.c.waiting == sa.true(), claims.c.expires_at > now)
    if name is not None:
        query = query.where((claims.c.node == name) | claims.c.node.is_(None))
    queue = [_decode_claim(packed) for packed in connection.scalars(query.order_by(claims.c.position))]
    in_ledgers = [claim for node in nodes for claim in node.waiting_in_ledger if claim.expires_at > now]
    # A launch may have been killed, or have got its room from the node itself, since its last request.
    over_ids, names = set[str](), {claim.request.node for claim in (*queue, *in_ledgers)}
    for state in [node.state for node in nodes if node.name in names and node.state.ledger] if names else ():
        over_ids.update(state.ledger.ended if state.ledger else (), (claim.id for claim in state.held_claims(now)))
    known_ids = {claim.id for claim in queue}
    if others := [claim for claim in in_ledgers if claim.id not in known_ids]:
        queue = sorted([*queue, *others], key=lambda claim: claim.created_at)
    return [claim for claim in queue if claim.id not in over_ids]


def prolong_waiting_claims(connection: sa.Connection, cut_off_at: float, now: float) -> None:
    """After an outage, extend the claims that could not be renewed during it."""
    lock(connection, "claims")
    waited = claims.c.waiting & (claims.c.expires_at > cut_off_at)
    connection.execute(sa.update(claims).where(waited).values(expires_at=now + WAITING_TTL_S))
