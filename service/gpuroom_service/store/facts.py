"""Single numbers about the database as a whole."""

from typing import Literal

import sqlalchemy as sa

from gpuroom_service.store.database import upsert, write_rows
from gpuroom_service.store.schema import facts

Fact = Literal[
    "heartbeat_at", "serving_since", "simulated", "jobs_counted_since", "retention_time", "clock_reading", "clock_run_s"
]
_VALUE = sa.select(facts.c.value).where(facts.c.name == sa.bindparam("name"))


def read_fact(connection: sa.Connection, name: Fact) -> float | None:
    value: float | None = connection.scalar(_VALUE, {"name": name})
    return value


def write_fact(connection: sa.Connection, name: Fact, value: float) -> None:
    write_rows(connection, upsert(connection, facts, ("value",)), [{"name": name, "value": value}])
