"""Open and migrate the database, and handle the few differences between SQLite and PostgreSQL."""

import os
import re
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.dialects import postgresql, sqlite

from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_service.file_systems import file_system_of

T = TypeVar("T")
FILE_NAME = "gpuroom.db"
_MIGRATIONS = Path(__file__).with_name("migrations")
# These errors mean that the database is unreachable, full or locked, and not that gpuroom has a bug.
UNAVAILABLE = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError, sa.exc.TimeoutError)
# SQLite before 3.32 takes 999 values in a statement. This leaves room for two lists, and for the other values.
_VALUES_IN_A_LIST = 450


class Damaged(Exception):
    pass


class Database:
    def __init__(self, address: sa.URL) -> None:
        self.is_sqlite = address.get_backend_name() == "sqlite"
        self.name = address.database if self.is_sqlite else f"{address.host or 'PostgreSQL'}/{address.database}"
        self.engine = _sqlite_engine(address) if self.is_sqlite else _postgres_engine(address)
        found = file_system_of(Path(address.database or "")) if self.is_sqlite else None
        self.network_file_system = found.type if found and found.is_network else None
        self.is_damaged = False
        sa.event.listen(self.engine, "handle_error", self._note_damage)

    @classmethod
    def open(cls, url: str | None, data_folder: Path, *, create: bool = True, upgrade: bool = False) -> "Database":
        """Only a server may `upgrade`. A command would change the format while an older server still uses it."""
        address = _parse_url(url) if url else sa.URL.create("sqlite", database=str(data_folder / FILE_NAME))
        if not create and address.get_backend_name() == "sqlite" and not os.path.exists(address.database or ""):
            raise _missing(address.database)
        database = cls(address)
        try:
            database._migrate(create=create, upgrade=upgrade)
        except sa.exc.DBAPIError as error:
            fix = fix_for(error, "Check --db.")
            raise GpuroomError(f"Cannot open the database {database.name}: {cause_of(error)}. {fix}") from None
        return database

    def read(self) -> sa.Connection:
        return self.engine.connect()

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        with self.engine.connect() as connection, connection.begin():
            # SQLite has no row locks, so lock the whole database before reading the rows that will be changed.
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self.engine.dispose()

    def _note_damage(self, context: sa.engine.ExceptionContext) -> None:
        """A damaged file counts as unavailable. It does not mend itself, although other tables may still work."""
        error = context.original_exception
        if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT:
            self.is_damaged = True
            raise sa.exc.OperationalError(None, None, Damaged(f"its file is damaged ({error})")) from None

    def _migrate(self, *, create: bool, upgrade: bool) -> None:
        config = Config()
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]  # newest first
        with self.write() if create else self.read() as connection:
            lock(connection, "migration")
            found = MigrationContext.configure(connection).get_current_revision()
            if found is not None and found not in known:
                raise GpuroomError(
                    f"The database {self.name} was written by a newer gpuroom (format {printable(found)}). "
                    "It is left untouched. Upgrade gpuroom, or choose another with --data or --db."
                )
            if found not in (None, known[0]) and not upgrade:
                raise GpuroomError(
                    f"The database {self.name} is in an older format ({found}), and is left untouched. "
                    "Use the gpuroom that wrote it, or start this one's server on it, which upgrades it."
                )
            if not create:
                if found is None:
                    raise _missing(self.name)
                return
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
        if self.is_sqlite:
            # WAL needs memory that all users of the file share, and two machines cannot share it. The mode is stored in
            # the file, so a database that was in WAL mode before is changed back.
            mode = "DELETE" if self.network_file_system else "WAL"
            with self.read() as connection:
                connection.exec_driver_sql(f"PRAGMA journal_mode={mode}")


def lock(connection: sa.Connection, name: str) -> None:
    """Take the lock `name`, shared by all replicas, until this transaction ends."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(f"gpuroom/{name}".encode()))))


def upsert(
    connection: sa.Connection, table: sa.Table, changing: tuple[str, ...], *, if_rising: str | None = None
) -> sa.Insert:
    """An INSERT that updates the `changing` columns of an existing row. With `if_rising`, only if that column rises."""
    return _upsert(connection.dialect.name, table, changing, if_rising)


@cache  # Building one costs more than running it.
def _upsert(dialect: str, table: sa.Table, changing: tuple[str, ...], if_rising: str | None) -> sa.Insert:
    statement = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    return statement.on_conflict_do_update(
        index_elements=list(table.primary_key),
        set_={name: statement.excluded[name] for name in changing},
        where=statement.excluded[if_rising] > table.c[if_rising] if if_rising else None,
    )


def write_rows(connection: sa.Connection, statement: sa.Insert | sa.Update, rows: Sequence[dict[str, Any]]) -> None:
    """Run `statement` for each row. All rows have the same keys, and `statement` is built once.

    The rows go to the driver as they are, because SQLAlchemy needs longer to convert a row than SQLite to store it.
    """
    if rows:
        connection.exec_driver_sql(_sql_text(connection.dialect.name, statement, tuple(rows[0])), rows)


@cache
def _sql_text(dialect: str, statement: sa.Insert | sa.Update, keys: tuple[str, ...]) -> str:
    named = sqlite.dialect(paramstyle="named") if dialect == "sqlite" else postgresql.psycopg.dialect()  # type: ignore[no-untyped-call]
    return str(statement.compile(dialect=named, column_keys=keys, for_executemany=True))


def in_chunks(values: Iterable[T]) -> Iterator[list[T]]:
    """Use this for every `IN` list that grows with the cluster."""
    iterator = iter(values)
    return iter(lambda: list(islice(iterator, _VALUES_IN_A_LIST)), [])


def is_one_of(column: sa.Column[str], values: Iterable[str]) -> sa.ColumnElement[bool]:
    """For a long list that must be in one statement. SQLAlchemy quotes each text into it, so no limit applies."""
    return column.in_(sa.bindparam(None, list(values), sa.Text, expanding=True, literal_execute=True))


def contains_bytes(connection: sa.Connection, column: sa.Column[bytes], part: bytes) -> sa.ColumnElement[bool]:
    value = sa.literal(part, sa.LargeBinary)
    if connection.dialect.name == "sqlite":
        return sa.func.instr(column, value) > 0
    return sa.func.pg_catalog.position(column, value) > 0


def cause_of(error: Exception) -> str:
    """The database driver's error message, without the statement and its values."""
    return printable(str(getattr(error, "orig", None) or type(error).__name__).strip().partition("\n")[0], 300)


def fix_for(error: Exception, otherwise: str) -> str:
    if not isinstance(getattr(error, "orig", None), Damaged):
        return otherwise
    return (
        "An admin must stop the server, and start it on a backup with --db. "
        "`sqlite3 gpuroom.db .recover | sqlite3 new.db` saves what can still be read."
    )


def _missing(name: str | None) -> GpuroomError:
    return GpuroomError(f"There is no database at {name}. Give the server's --data or --db.")


def _parse_url(text: str) -> sa.URL:
    """Parse a database URL or file name.

    Host, database and file names appear in messages. So a URL whose password could end up in one of them is refused,
    and the error does not quote it.
    """
    hint = "Write it like postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:////path/to/gpuroom.db."
    is_url = "://" in text
    if not is_url and re.search("[=@]", text) and not text.startswith(("/", ".")):
        raise GpuroomError(f"The database is given as a connection string, not a URL. {hint} For a file, put ./ first.")
    if is_url and not text.startswith("sqlite") and re.search("(@|password=).*@", text, re.DOTALL):
        raise GpuroomError("The database URL has an @ in its user name or password. Write that one as %40.")
    try:
        url = sa.make_url(text) if is_url else sa.URL.create("sqlite", database=text)
    except (sa.exc.ArgumentError, ValueError):
        raise GpuroomError(f"The database URL cannot be read. {hint}") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        if "=" in f"{url.host}{url.database}":
            raise GpuroomError(f"The database URL has a setting that does not follow a `?`. {hint}")
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise GpuroomError(f"gpuroom keeps its data in PostgreSQL or in a SQLite file. {hint}")
    return url


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    path = Path(url.database or "")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite gives its WAL files the mode of the main file, so create that as private. Do not open an existing file,
        # because closing it would release SQLite's locks.
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    except OSError as error:
        raise GpuroomError(f"Cannot write {path}: {error.strerror}. Choose another folder with --data.") from None
    engine = sa.create_engine(url, connect_args={"timeout": 5}, pool_size=8, max_overflow=56, hide_parameters=True)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # `write` begins transactions itself.
        connection.execute("PRAGMA synchronous=FULL")
        # Debian's SQLite would write each freed page again as zeros, and the journal frees pages all the time.
        connection.execute("PRAGMA secure_delete=FAST")
        connection.execute("PRAGMA journal_size_limit=67108864")

    return engine


def _postgres_engine(url: sa.URL) -> sa.Engine:
    try:
        engine = sa.create_engine(
            url,
            connect_args={"connect_timeout": 4, "tcp_user_timeout": 10_000},
            pool_size=5,
            max_overflow=10,
            pool_timeout=5,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError:
        raise GpuroomError("PostgreSQL needs its driver: run `pip install 'psycopg[binary]'`.") from None

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sa.engine.interfaces.DBAPIConnection, _: object) -> None:
        # A frozen replica must not hold its locks and block the others.
        connection.cursor().execute("SET idle_in_transaction_session_timeout = '20s'")
        connection.commit()

    return engine
