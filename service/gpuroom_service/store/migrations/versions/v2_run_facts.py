"""Database format 2: a run keeps what the probe and `run` have learned about its job."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("runs", sa.Column("facts", sa.LargeBinary(), nullable=True))
