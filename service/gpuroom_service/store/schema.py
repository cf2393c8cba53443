"""The tables. Any change here needs a migration; a test compares the two. Times are seconds since 1970."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()
# SQLite auto-increments only a column of exactly the type INTEGER.
_Serial = BigInteger().with_variant(Integer, "sqlite")

facts = Table(
    "facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Double, nullable=False),
)

# A node's latest reading, alerts, claims and drains are one row, so one lock makes any change to them atomic.
nodes = Table(
    "nodes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False),
    Column("state", LargeBinary, nullable=False),
    # Every cluster query lists the revisions. Without this index, SQLite would read a page for each node.
    Index("ix_nodes_revision", "name", "revision"),
)

# Envelopes as they arrived, a row for each batch, until they are compacted into blocks.
journal = Table(
    "journal",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("node", Text, nullable=False, index=True),
    Column("received_at", Double, nullable=False),
    Column("envelopes", LargeBinary, nullable=False),
)

blocks = Table(
    "blocks",
    metadata,
    Column("uuid", Text, primary_key=True),
    Column("step_s", Integer, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("points", LargeBinary, nullable=False),
    Column("utilization", LargeBinary),
    Index("ix_blocks_age", "step_s", "start"),
)

endings = Table(
    "endings",
    metadata,
    Column("id", Text, primary_key=True),
    Column("node", Text, nullable=False),
    Column("user", Text),
    Column("pid", Integer, nullable=False, index=True),
    Column("slurm_job", Text, index=True),
    Column("pod", Text, index=True),
    Column("ended_at", Double, nullable=False, index=True),
    Column("simulated", Boolean, nullable=False),
    Column("summary", LargeBinary, nullable=False),
    Column("recording", LargeBinary),
    Column("claim_id", Text, index=True),
    Index("ix_endings_user", "user", "ended_at"),
    Index("ix_endings_node", "node", "ended_at"),
)

usage = Table(
    "usage",
    metadata,
    Column("instance", Text, primary_key=True),
    Column("node", Text, primary_key=True),
    Column("agent_hour", BigInteger, primary_key=True),
    Column("user", Text, primary_key=True),  # empty if unknown
    Column("hour", BigInteger, nullable=False, index=True),  # by the server's clock
    Column("gpu_s", Double, nullable=False),
    Column("held_byte_s", Double, nullable=False),
    Column("idle_byte_s", Double, nullable=False),
    Column("busy_byte_s", Double, nullable=False),
)

# A Slurm job or a pod on one node.
jobs = Table(
    "jobs",
    metadata,
    Column("node", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False, index=True),  # the Slurm job's number, or the pod's name
    Column("alias", Text, index=True),
    Column("started_at", Double, nullable=False, index=True),
    Column("seen_at", Double, nullable=False),
    Column("version", Double, nullable=False),
    Column("simulated", Boolean, nullable=False),
    Column("record", LargeBinary, nullable=False),
)

job_usage = Table(
    "job_usage",
    metadata,
    Column("node", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("agent_hour", BigInteger, primary_key=True),
    Column("hour", BigInteger, nullable=False, index=True),  # by the server's clock
    Column("job_key", Text, nullable=False),
    *(Column(name, Text) for name in ("alias", "user", "account", "namespace")),
    Column("version", Double, nullable=False),
    *(Column(name, Double, nullable=False) for name in ("allocated_s", "used_s", "idle_s", "measured_s", "busy_s")),
    *(Column(name, Double, nullable=False) for name in ("gpu_s", "held_byte_s", "idle_byte_s", "busy_byte_s")),
    Column("peak_bytes", BigInteger),
    Column("gpu_total_bytes", BigInteger),
)

# The id is that of a row of `endings` or of `runs`. The columns after `judge_at` are empty until it has been judged.
ooms = Table(
    "ooms",
    metadata,
    Column("id", Text, primary_key=True),
    Column("is_run", Boolean, nullable=False),
    Column("ended_at", Double, nullable=False, index=True),
    Column("judge_at", Double, index=True),
    *(Column(name, Text) for name in ("job", "node", "user", "account", "namespace", "cause", "outcome")),
)

# The queue, and the index from a claim's id to its node. The room that a granted claim holds is in its node's row.
claims = Table(
    "claims",
    metadata,
    Column("position", _Serial, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("secret_hash", Text, nullable=False),
    Column("holder", Text, nullable=False, index=True),
    Column("waiting", Boolean, nullable=False),
    Column("node", Text),  # null while it waits for any node
    Column("expires_at", Double, nullable=False),
    Column("claim", LargeBinary, nullable=False),
    Index("ix_claims_queue", "waiting", "node"),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("user", Text),
    Column("command_key", Text, nullable=False),
    Column("exit_status", Integer, nullable=False),
    Column("duration_s", Double, nullable=False),
    Column("peak_bytes", BigInteger),
    Column("out_of_memory", Boolean, nullable=False),
    Column("ended_at", Double, nullable=False, index=True),
    Column("facts", LargeBinary),
    Column("node", Text),
    Column("job", LargeBinary),
    Index("ix_runs_user", "user", "ended_at"),
    Index("ix_runs_command", "command_key", "ended_at"),
)

# The columns before `record` repeat parts of it, for searches.
alerts = Table(
    "alerts",
    metadata,
    Column("id", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("node", "kind", "users")),
    Column("started_at", Double, nullable=False, index=True),
    *(Column(name, Double, index=True) for name in ("ended_at", "judge_at")),
    Column("record", LargeBinary, nullable=False),
)

outbox = Table(
    "outbox",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("alert_id", "route", "owner", "target")),
    Column("address", Text, nullable=False),
    *(Column(name, Double, nullable=False) for name in ("due_at", "saved_at")),
    *(Column(name, LargeBinary) for name in ("owed", "told")),
    *(Column(name, Integer, nullable=False) for name in ("version", "refusals", "timeouts")),
    Column("error", Text),
    Column("failing_since", Double),
    Index("ix_outbox_due", "route", "due_at", "saved_at"),
)

recipients = Table(
    "recipients",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("route", "owner", "target")),
    *(Column(name, Double, nullable=False) for name in ("next_at", "leased_until", "saved_at")),
    Column("lease_id", Text),
    Column("failed_at", Double),
    Column("max_alerts", Integer),
    Column("failures", Integer, nullable=False),
    Column("error", Text),
    Column("failing_since", Double),
)

sent_messages = Table(
    "sent_messages",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("alert_id", "route", "owner", "target", "status")),
    Column("result", Text, nullable=False),
    Column("error", Text),
    Column("sent_count", Integer, nullable=False),
    Column("first_sent_at", Double),
    Column("last_tried_at", Double, nullable=False),
)

silences = Table(
    "silences",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text),
    Column("node", Text),
    Column("gpu", Integer),
    Column("user", Text),
    Column("comment", Text, nullable=False),
    Column("created_by", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
    *(Column(name, Text) for name in ("gpu_label", "alert_id", "snoozed_severity")),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("hash", Text, nullable=False, unique=True),
    Column("role", Text, nullable=False),
    Column("node", Text),
    Column("created_at", Double, nullable=False),
)
