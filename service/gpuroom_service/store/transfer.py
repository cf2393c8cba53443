"""Make a consistent copy of a whole database, even while a server uses it."""

import os
from pathlib import Path

import sqlalchemy as sa

from gpuroom_core.errors import GpuroomError
from gpuroom_service.store.database import Database, cause_of
from gpuroom_service.store.schema import facts, metadata

_ROWS_AT_ONCE = 500


def copy_database(source: Database, target: Database) -> int:
    """All or nothing. Returns the number of rows."""
    try:
        with source.read() as reader, target.write() as writer:
            _begin_snapshot(reader)
            _require_empty(writer, target)
            return sum(_copy_table(reader, writer, table) for table in metadata.sorted_tables)
    except sa.exc.DBAPIError as error:
        raise GpuroomError(f"The copy failed, and {target.name} is as it was: {cause_of(error)}.") from None


def back_up(source: Database, path: Path) -> int:
    """A backup is a SQLite database, whatever the source, so a server can start from it directly."""
    if path.exists():
        raise GpuroomError(f"{path} exists. Choose another name; a backup overwrites nothing.")
    partial_path = path.with_name(f"{path.name}.{os.getpid()}.partial")
    target = Database.open(str(partial_path.absolute()), path.parent)
    try:
        rows = copy_database(source, target)
    except BaseException:
        target.close()
        partial_path.unlink()
        raise
    target.close()
    partial_path.rename(path)
    return rows


def _begin_snapshot(reader: sa.Connection) -> None:
    if reader.dialect.name == "sqlite":
        reader.exec_driver_sql("BEGIN")
    else:
        reader.execution_options(isolation_level="REPEATABLE READ")


def _require_empty(writer: sa.Connection, target: Database) -> None:
    # A server that was only started once has written its heartbeat. That does not count as data.
    writer.execute(sa.delete(facts))
    if any(writer.execute(sa.select(table).limit(1)).first() for table in metadata.sorted_tables):
        raise GpuroomError(f"{target.name} already holds gpuroom data. Copy into an empty database.")


def _copy_table(reader: sa.Connection, writer: sa.Connection, table: sa.Table) -> int:
    # Serial numbers only define an order. Let the target assign its own, so that its sequences are correct.
    columns = [column for column in table.columns if column is not table.autoincrement_column]
    query = sa.select(*columns).order_by(*table.primary_key).execution_options(yield_per=_ROWS_AT_ONCE)
    count = 0
    for rows in reader.execute(query).mappings().partitions():
        writer.execute(sa.insert(table), [dict(row) for row in rows])
        count += len(rows)
    return count
