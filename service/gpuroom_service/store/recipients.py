"""When each recipient may get its next message, which replica is sending to it, and how its last message has failed."""

import secrets
from collections.abc import Iterable

import msgspec
import sqlalchemy as sa

from gpuroom_service.store.database import upsert, write_rows
from gpuroom_service.store.outbox import CLOCK_SLACK_S, Recipient, belongs_to, lock_outbox
from gpuroom_service.store.schema import recipients

# A sending replica renews this. If it dies, another takes over when the lease ends.
LEASE_S = 20.0


class RecipientState(msgspec.Struct):
    recipient: Recipient
    next_at: float = 0.0
    leased_until: float = 0.0
    lease_id: str | None = None
    saved_at: float = 0.0
    max_alerts: int | None = None  # in one message, after a larger one was refused
    failures: int = 0  # in a row
    error: str | None = None
    failing_since: float | None = None
    failed_at: float | None = None

    def is_ready(self, now: float) -> bool:
        return max(self.next_at, self.leased_until) <= now or self.saved_at > now + CLOCK_SLACK_S


_FIELDS = RecipientState.__struct_fields__[1:]


def load_states(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[RecipientState]:
    return [
        RecipientState(Recipient(row.route, row.owner, row.target), *(getattr(row, name) for name in _FIELDS))
        for row in connection.execute(sa.select(recipients).where(*conditions)).all()
    ]


def take_lease(connection: sa.Connection, recipient: Recipient, now: float) -> RecipientState | None:
    """None if another replica has it, or if the recipient must wait."""
    state = _locked_state(connection, recipient)
    if not state.is_ready(now):
        return None
    state = msgspec.structs.replace(state, next_at=now, leased_until=now + LEASE_S, lease_id=secrets.token_hex(8))
    _save(connection, state, now)
    return state


def renew_leases(connection: sa.Connection, leased: Iterable[Recipient], now: float) -> None:
    lock_outbox(connection)
    for recipient in leased:
        is_held = belongs_to(recipients, recipient) & recipients.c.lease_id.is_not(None)
        connection.execute(sa.update(recipients).where(is_held).values(leased_until=now + LEASE_S))


def release_lease(connection: sa.Connection, state: RecipientState, now: float) -> None:
    """Saves the state, unless this replica has stalled and another has taken over."""
    if _locked_state(connection, state.recipient).lease_id == state.lease_id:
        _save(connection, msgspec.structs.replace(state, leased_until=0.0, lease_id=None), now)


def forget_failures(connection: sa.Connection, now: float, recipient: Recipient | None = None) -> None:
    """Of one recipient, or of all. Its next message is then tried at once."""
    lock_outbox(connection)
    chosen = belongs_to(recipients, recipient) if recipient else sa.true()
    connection.execute(sa.delete(recipients).where(chosen, recipients.c.leased_until <= now))


def _locked_state(connection: sa.Connection, recipient: Recipient) -> RecipientState:
    lock_outbox(connection)
    return next(iter(load_states(connection, belongs_to(recipients, recipient))), RecipientState(recipient))


def _save(connection: sa.Connection, state: RecipientState, now: float) -> None:
    row = state.recipient._asdict() | {name: getattr(state, name) for name in _FIELDS} | {"saved_at": now}
    write_rows(connection, upsert(connection, recipients, _FIELDS), [row])
