"""Database format 4: a run keeps its node and its entry in the user's job list, and its processes can be found.

The outbox can now also hold messages about jobs that have died.
"""

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"

_ROWS_AT_ONCE = 2000


def upgrade() -> None:
    op.add_column("endings", sa.Column("claim_id", sa.Text(), nullable=True))
    op.add_column("runs", sa.Column("node", sa.Text(), nullable=True))
    op.add_column("runs", sa.Column("job", sa.LargeBinary(), nullable=True))
    _copy_claim_ids(op.get_bind())
    op.create_index("ix_endings_claim_id", "endings", ["claim_id"])
    op.create_index("ix_runs_user", "runs", ["user", "ended_at"])
    op.execute("UPDATE runs SET node = (SELECT max(node) FROM endings WHERE endings.claim_id = runs.id)")


def _copy_claim_ids(connection: sa.Connection) -> None:
    select, last_id = sa.text("SELECT id, summary FROM endings WHERE id > :last ORDER BY id LIMIT :most"), ""
    while rows := connection.execute(select, {"last": last_id, "most": _ROWS_AT_ONCE}).all():
        identities = {row.id: msgspec.msgpack.decode(row.summary)["process"]["identity"] for row in rows}
        claimed = [{"id": id, "claim": each["claim_id"]} for id, each in identities.items() if each.get("claim_id")]
        if claimed:
            connection.execute(sa.text("UPDATE endings SET claim_id = :claim WHERE id = :id"), claimed)
        last_id = rows[-1].id
