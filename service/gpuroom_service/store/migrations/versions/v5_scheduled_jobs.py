"""Database format 5: utilisation history, Slurm jobs and pods with their usage, and the OOMs of each month.

A node's state and the outbox can now also hold the alert `idle_allocation`.
"""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text(), nullable=True) for name in names]


def _amounts(*names: str) -> list[sa.Column[float]]:
    return [sa.Column(name, sa.Double(), nullable=False) for name in names]


def upgrade() -> None:
    op.add_column("blocks", sa.Column("utilization", sa.LargeBinary(), nullable=True))
    op.create_table(
        "jobs",
        sa.Column("node", sa.Text(), primary_key=True),
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False, index=True),
        sa.Column("alias", sa.Text(), nullable=True, index=True),
        sa.Column("started_at", sa.Double(), nullable=False, index=True),
        *_amounts("seen_at", "version"),
        sa.Column("simulated", sa.Boolean(), nullable=False),
        sa.Column("record", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "job_usage",
        sa.Column("node", sa.Text(), primary_key=True),
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("agent_hour", sa.BigInteger(), primary_key=True),
        sa.Column("hour", sa.BigInteger(), nullable=False, index=True),
        sa.Column("job_key", sa.Text(), nullable=False),
        *_texts("alias", "user", "account", "namespace"),
        *_amounts("version", "allocated_s", "used_s", "idle_s", "measured_s", "busy_s"),
        *_amounts("gpu_s", "held_byte_s", "idle_byte_s", "busy_byte_s"),
        sa.Column("peak_bytes", sa.BigInteger(), nullable=True),
        sa.Column("gpu_total_bytes", sa.BigInteger(), nullable=True),
    )
    op.create_table(
        "ooms",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("is_run", sa.Boolean(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=False, index=True),
        sa.Column("judge_at", sa.Double(), nullable=True, index=True),
        *_texts("job", "node", "user", "account", "namespace", "cause", "outcome"),
    )
    # Nothing was counted while an older server ran, and a report must not show that time as zero.
    op.execute(
        "INSERT INTO facts (name, value) SELECT 'jobs_counted_since', value FROM facts WHERE name = 'heartbeat_at'"
    )
