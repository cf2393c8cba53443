"""When each recipient may get its next message, which replica is sending to it, and how its last message has failed."""

from collections.abc import Iterable

import msgspec
import sqlalchemy as sa

from gpuroom_service.store.database import upsert, write_rows
from gpuroom_service.store.outbox import CLOCK_SLACK_S, Recipient, belongs_to, lock_outbox
from gpuroom_service.store.schema import recipients

# A sending replica renews this. If it dies, another takes over when the lease ends.
LEASE_S = 20.0


class RecipientState(msgspec.Struct):
    next_at: float = 0.0
    leased_until: float = 0.0
    saved_at: float = 0.0
    max_alerts: int | None = None  # in one message, after a larger one was refused
    failures: int = 0  # in a row
    error: str | None = None
    failing_since: float | None = None

    def is_ready(self, now: float) -> bool:
        return max(self.next_at, self.leased_until) <= now or self.saved_at > now + CLOCK_SLACK_S


_FIELDS = RecipientState.__struct_fields__


def load_states(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> dict[Recipient, RecipientState]:
    rows = connection.execute(sa.select(recipients).where(*conditions)).all()
    return {
        Recipient(row.route, row.owner, row.target): RecipientState(*(getattr(row, name) for name in _FIELDS))
        for row in rows
    }


def save_state(connection: sa.Connection, recipient: Recipient, state: RecipientState, now: float) -> None:
    row = recipient._asdict() | msgspec.structs.asdict(state) | {"saved_at": now}
    write_rows(connection, upsert(connection, recipients, _FIELDS), [row])


def take_lease(connection: sa.Connection, recipient: Recipient, now: float) -> RecipientState | None:
    """None if another replica has it, or if the recipient must wait."""
    lock_outbox(connection)
    state = load_states(connection, belongs_to(recipients, recipient)).get(recipient, RecipientState())
    if not state.is_ready(now):
        return None
    state.next_at, state.leased_until = now, now + LEASE_S
    save_state(connection, recipient, state, now)
    return state


def renew_leases(connection: sa.Connection, leased: Iterable[Recipient], now: float) -> None:
    lock_outbox(connection)
    for recipient in leased:
        is_held = belongs_to(recipients, recipient) & (recipients.c.leased_until > 0)
        connection.execute(sa.update(recipients).where(is_held).values(leased_until=now + LEASE_S))
