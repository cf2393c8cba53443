"""Each node's current state: one row in the database, and a decoded copy in each replica's memory."""

import math
import random
import threading
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any
from urllib.parse import unquote

import msgspec
import sqlalchemy as sa

from gpuroom_core.alerts.finding import Alert
from gpuroom_core.errors import unknown_node
from gpuroom_core.placement.room import NodeCapacity, node_capacity
from gpuroom_core.units import format_duration
from gpuroom_core.wire.claim import Claim, Ledger
from gpuroom_core.wire.faults import Fault
from gpuroom_core.wire.report import Reading, Record
from gpuroom_service.store.database import in_chunks, write_rows
from gpuroom_service.store.schema import nodes

STALE_AFTER_S = 15.0


class NodeState(Record):
    """Node state format 1. Never modify it in place, because other threads read it."""

    agent: str
    instance: str
    sequence: int
    last_seen: float
    taken_at: float
    reading: Reading
    simulated: bool = False
    alerts: dict[str, Alert] = {}
    claims: list[Claim] = []  # the held claims that this server has granted, or that a launch has registered
    matches: dict[str, str] = {}  # process id to claim id, as of the reading
    drains: dict[str, str] = {}  # UUID, or WHOLE_NODE, to reason
    release_driver: bool = False
    # When another agent last used this node's name.
    name_conflict_at: float | None = msgspec.field(default=None, name="namesake_at")
    ledger: Ledger | None = None  # the node's claims folder as of the reading, in the server's time
    released: dict[str, float] = {}  # when each claim was released, so that an older ledger cannot bring it back

    @property
    def ledger_claims(self) -> list[Claim]:
        return self.ledger.claims if self.ledger else []

    def own_claims(self, now: float) -> list[Claim]:
        """Only a report ends a claim that has a PID, so such a claim does not age while its node is silent."""
        return [claim for claim in self.claims if claim.pid or claim.expires_at > now]

    def held_claims(self, now: float) -> list[Claim]:
        own = self.own_claims(now)
        if not self.ledger:
            return own
        known_ids = {*self.released, *(claim.id for claim in own)}
        others = (claim for claim in self.ledger.claims if not claim.waiting and claim.id not in known_ids)
        return own + [claim for claim in others if claim.pid or claim.expires_at > now]

    def without_claim(self, claim_id: str, now: float) -> "NodeState":
        others = [claim for claim in self.claims if claim.id != claim_id]
        return msgspec.structs.replace(self, claims=others, released=self.released | {claim_id: now})


class Node:
    """A node's state and its room. The room is computed when it is first asked for, and not for each request."""

    __slots__ = ("_capacity", "_capacity_valid_until", "name", "revision", "state", "waiting_in_ledger")

    def __init__(self, name: str, state: NodeState, revision: int | None = None) -> None:
        self.name, self.state = name, state
        # Random, so that a copy from a rolled-back transaction never has the same revision as a later state.
        self.revision = random.getrandbits(62) if revision is None else revision
        self.waiting_in_ledger = [c for c in state.ledger_claims if c.waiting and c.id not in state.released]
        self._capacity_valid_until = -math.inf

    def _compute_capacity(self, now: float) -> None:
        claims = self.state.held_claims(now)
        self._capacity = node_capacity(
            self.name,
            self.state.reading,
            claims,
            self.state.drains,
            taken_at=self.state.taken_at,
            simulated=self.state.simulated,
        )
        self._capacity_valid_until = min((claim.expires_at for claim in claims if not claim.pid), default=math.inf)

    def is_up(self, now: float) -> bool:
        return now - self.state.last_seen <= STALE_AFTER_S

    def capacity(self, now: float) -> NodeCapacity:
        if now >= self._capacity_valid_until:
            self._compute_capacity(now)
        if self.is_up(now):
            return self._capacity
        stale = Fault("stale", (format_duration(now - self.state.last_seen),))
        return msgspec.structs.replace(self._capacity, unavailable=stale)

    def changed(self, **changes: object) -> "Node":
        return Node(self.name, msgspec.structs.replace(self.state, **changes))


_decode_state = msgspec.msgpack.Decoder(NodeState).decode
_NAMED = nodes.c.name.in_(sa.bindparam("names", expanding=True))
_SOME_REVISIONS = sa.select(nodes.c.name, nodes.c.revision).where(_NAMED)
# Return one string with a line for each node, because sqlite3 releases the GIL at each row and must wait to get it
# back. A name may contain a line break, so that is percent-encoded.
_QUOTED_NAME = sa.func.replace(sa.func.replace(nodes.c.name, "%", "%25"), "\n", "%0A", type_=sa.Text)
_LISTING = sa.select(sa.func.aggregate_strings(sa.cast(nodes.c.revision, sa.Text) + " " + _QUOTED_NAME, "\n"))
# Always lock in name order, so that two replicas cannot deadlock.
_LOCK = _SOME_REVISIONS.order_by(nodes.c.name).with_for_update()
_STATES = sa.select(nodes).where(_NAMED)
_INSERT = sa.insert(nodes)
_UPDATE = sa.update(nodes).where(nodes.c.name == sa.bindparam("node"))


class NodeStore:
    """The database is authoritative: a copy in memory is used only if its revision matches the row's."""

    def __init__(self) -> None:
        self._copies: dict[str, Node] = {}
        self._newer_copies: dict[str, Node] = {}  # saved, but maybe not yet committed
        self._listed: dict[str, Node | None] = {}  # keyed by line of the last listing; most lines do not change
        self._refreshing = threading.Lock()

    def all(self, connection: sa.Connection) -> list[Node]:
        """Sorted by name."""
        with self._refreshing:
            listing = connection.scalar(_LISTING)
            listed = {line: self._listed.get(line) for line in (listing.split("\n") if listing else ())}
            changed = {line: unquote(line).split(" ", 1) for line, node in listed.items() if node is None}
            found = self._current(connection, [(name, int(revision)) for revision, name in changed.values()])
            self._listed = listed | {line: found.get(name) for line, (_, name) in changed.items()}
            return sorted(filter(None, self._listed.values()), key=attrgetter("name"))

    def some(self, connection: sa.Connection, name: str | None) -> list[Node]:
        """The node with this name, if it exists. All nodes if `name` is None."""
        if name is None:
            return self.all(connection)
        revisions = connection.execute(_SOME_REVISIONS, {"names": [name]}).all()
        return list(self._current(connection, revisions).values())

    def lock(self, connection: sa.Connection, names: Collection[str]) -> dict[str, Node]:
        locked = [row for some in in_chunks(sorted(names)) for row in connection.execute(_LOCK, {"names": some}).all()]
        return self._current(connection, locked)

    def lock_one(self, connection: sa.Connection, name: str) -> Node:
        if node := self.lock(connection, [name]).get(name):
            return node
        raise unknown_node(name)

    def save(self, connection: sa.Connection, changed: Collection[Node], new_names: Collection[str] = ()) -> None:
        updates, inserts = [], []
        for node in changed:
            row: dict[str, object] = {"revision": node.revision, "state": msgspec.msgpack.encode(node.state)}
            if node.name in new_names:
                inserts.append(row | {"name": node.name})
            else:
                updates.append(row | {"node": node.name})
            self._newer_copies[node.name] = node
        write_rows(connection, _UPDATE, updates)
        write_rows(connection, _INSERT, inserts)

    def delete(self, connection: sa.Connection, name: str) -> None:
        connection.execute(sa.delete(nodes).where(nodes.c.name == name))
        self._copies.pop(name, None)
        self._newer_copies.pop(name, None)

    def _current(self, connection: sa.Connection, revisions: Sequence[Sequence[Any]]) -> dict[str, Node]:
        found, outdated = {}, []
        for name, revision in revisions:
            copy = self._newer_copies.get(name)
            if copy is None or copy.revision != revision:
                copy = self._copies.get(name)
            if copy is None or copy.revision != revision:
                outdated.append(name)
            else:
                found[name] = self._copies[name] = copy
        for some in in_chunks(outdated):
            for name, revision, state in connection.execute(_STATES, {"names": some}):
                found[name] = self._copies[name] = Node(name, _decode_state(state), revision)
        return found


def count_nodes(connection: sa.Connection) -> int:
    return connection.scalar(sa.select(sa.func.count()).select_from(nodes)) or 0
