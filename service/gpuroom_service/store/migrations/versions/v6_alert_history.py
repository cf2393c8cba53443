"""Database format 6: the history of alerts, an outbox entry for each recipient and alert, and more exact silences.

A node's alerts now hold facts in place of sentences. Those that are already stored keep their sentences.
"""

from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from gpuroom_core.wire.alert_api import AlertView

revision = "6"
down_revision = "5"
_NEW_ENTRY = {"address": "", "version": 0, "refusals": 0, "timeouts": 0}


class Notification(msgspec.Struct):
    """A row of the outbox in formats 1 to 5."""

    alert: AlertView
    ended_at: datetime | None = None
    owner: str | None = None
    needs_verdict: bool = False
    crash: str | None = None


def _keys(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text(), primary_key=True) for name in names]


def _failure() -> list[sa.Column[Any]]:
    return [sa.Column("error", sa.Text(), nullable=True), sa.Column("failing_since", sa.Double(), nullable=True)]


def upgrade() -> None:
    old_rows = op.get_bind().execute(sa.text("SELECT * FROM outbox ORDER BY id")).all()
    op.drop_table("outbox")
    alerts = op.create_table(
        "alerts",
        *_keys("id"),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("node", "kind", "users")),
        sa.Column("started_at", sa.Double(), nullable=False, index=True),
        *(sa.Column(name, sa.Double(), nullable=True, index=True) for name in ("ended_at", "judge_at")),
        sa.Column("record", sa.LargeBinary(), nullable=False),
    )
    outbox = op.create_table(
        "outbox",
        *_keys("alert_id", "route", "owner", "target"),
        sa.Column("address", sa.Text(), nullable=False),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("due_at", "saved_at")),
        *(sa.Column(name, sa.LargeBinary(), nullable=True) for name in ("owed", "told")),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("version", "refusals", "timeouts")),
        *_failure(),
    )
    op.create_index("ix_outbox_due", "outbox", ["route", "due_at", "saved_at"])
    op.create_table(
        "recipients",
        *_keys("route", "owner", "target"),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("next_at", "leased_until", "saved_at")),
        sa.Column("lease_id", sa.Text(), nullable=True),
        sa.Column("failed_at", sa.Double(), nullable=True),
        sa.Column("max_alerts", sa.Integer(), nullable=True),
        sa.Column("failures", sa.Integer(), nullable=False),
        *_failure(),
    )
    op.create_table(
        "sent_messages",
        *_keys("alert_id", "route", "owner", "target", "status"),
        sa.Column("result", sa.Text(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("sent_count", sa.Integer(), nullable=False),
        sa.Column("first_sent_at", sa.Double(), nullable=True),
        sa.Column("last_tried_at", sa.Double(), nullable=False),
    )
    for name in ("gpu_label", "alert_id", "snoozed_severity"):
        op.add_column("silences", sa.Column(name, sa.Text(), nullable=True))
    op.execute("INSERT INTO facts (name, value) SELECT 'retention_time', value FROM facts WHERE name = 'heartbeat_at'")

    records: dict[str, dict[str, Any]] = {}
    entries: dict[tuple[str, str, str], dict[str, Any]] = {}
    for row in old_rows:
        notice = msgspec.msgpack.decode(row.notice, type=Notification)
        record = records[row.alert_id] = _record(notice, row.created_at, records.get(row.alert_id))
        key = {"alert_id": row.alert_id, "route": row.route, "owner": notice.owner or "", "target": ""}
        new = key | {"due_at": row.due_at, "saved_at": row.created_at, "owed": None, "told": None}
        entry = entries.setdefault((row.alert_id, row.route, key["owner"]), new | _NEW_ENTRY)
        entry["due_at"] = min(entry["due_at"], row.due_at)
        if not row.sent and not notice.ended_at:
            entry["owed"] = msgspec.msgpack.encode(record["alert"])
        elif entry["owed"] is None:
            entry["told"] = msgspec.msgpack.encode(notice.alert)
    op.bulk_insert(alerts, [_alert_row(record) for record in records.values()])
    op.bulk_insert(outbox, list(entries.values()))


def _record(notice: Notification, created_at: float, earlier: dict[str, Any] | None) -> dict[str, Any]:
    """An old notification has only the alert's view. The server reads the alerts that still fire from their nodes."""
    view = notice.alert
    same = ("kind", "severity", "action", "uuid", "gpu", "gpu_label", "process_id", "pid", "user")
    finding = {name: getattr(view, name) for name in same} | {
        "summary": view.summary.removeprefix("[simulated] "),
        "users": [view.user] if view.user else [],
        "claimed_bytes": dict.fromkeys(view.claim_ids, 0),
    }
    if view.job:
        pod = {"namespace": view.namespace, "pod": view.job.rpartition("/")[2]}
        finding["job"] = pod if pod["namespace"] else {"slurm_job": view.job, "account": view.account}
    started_at = view.started_at.timestamp()
    seen_at = started_at if view.kind == "node_down" else created_at
    record: dict[str, Any] = {
        "id": view.id,
        "node": view.node,
        "simulated": view.simulated,
        "alert": {"finding": finding, "started_at": started_at, "seen_at": seen_at, "severe_at": seen_at},
        "highest_severity": "critical" if earlier and earlier["highest_severity"] == "critical" else view.severity,
        "users": finding["users"],
        "ended_at": started_at if view.kind == "job_died" else notice.ended_at and created_at,
        "judge_at": created_at if notice.needs_verdict else None,
    }
    if notice.crash:
        record["crash"] = {"verdict": notice.crash, "summary": finding["summary"], "action": view.action}
    return record


def _alert_row(record: dict[str, Any]) -> dict[str, Any]:
    return {name: record[name] for name in ("id", "node", "ended_at", "judge_at")} | {
        "kind": record["alert"]["finding"]["kind"],
        "users": "".join(f"\n{user}\n" for user in record["users"]),
        "started_at": record["alert"]["started_at"],
        "record": msgspec.msgpack.encode(record),
    }
