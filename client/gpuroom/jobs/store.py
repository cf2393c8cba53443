"""The private folder of the job list: its database, the jobs' logs, and the locks that show who is alive."""

import contextlib
import fcntl
import hashlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from gpuroom.config.loading import user_data_folder
from gpuroom.config.schema import ConfigFile
from gpuroom.jobs.records import job_id
from gpuroom.jobs.tables import FORMAT_VERSION, SCHEMA, JobTables
from gpuroom_core.errors import GpuroomError
from gpuroom_core.units import DAY_S

KEPT_S = 90 * DAY_S
_PRUNED_AT_ONCE = 200


class StoreError(GpuroomError):
    """The job list cannot be read or written."""


class JobStore:
    def __init__(self, folder: Path, timeout_s: float = 30) -> None:
        self.folder, self._timeout_s = folder, timeout_s
        self.queue_log_path = folder / "queue.log"

    @classmethod
    def of(cls, config: ConfigFile, timeout_s: float = 30) -> "JobStore":
        """A job belongs to one machine. The default data folder has the host's name, but a chosen one may be shared."""
        folder = user_data_folder(config).absolute() / "jobs"
        return cls(folder / os.uname().nodename if config.user_data else folder, timeout_s)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[JobTables]:
        """One process at a time has a transaction, and it is on the disk when it ends. Raises StoreError.

        Take and test the locks of this folder only in a transaction, because a test holds the lock for a moment.
        """
        path = self.folder / "jobs.db"
        try:
            if not path.exists():
                self._create(path)
            with contextlib.closing(sqlite3.connect(path, self._timeout_s, isolation_level=None)) as connection:
                connection.execute("PRAGMA secure_delete = ON")  # A removed submission must not leave its secrets.
                connection.execute("BEGIN IMMEDIATE")
                _prepare(connection, path)
                yield (tables := JobTables(connection))
                connection.execute("COMMIT")
            for unneeded in tables.unneeded_paths:
                unneeded.unlink(missing_ok=True)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"Cannot use your job list, {path}: {_cause_and_fix(error)}") from None

    def log_path(self, number: int) -> Path:
        return self.folder / f"{job_id(number)}.log"

    def status_path(self, number: int) -> Path:
        """A job's launcher holds a lock on this file. A queued job's shell writes the exit status into it."""
        return self.folder / f"{job_id(number)}.status"

    def queue_lock_path(self, allocation: str) -> Path:
        suffix = f"-{hashlib.sha256(os.fsencode(allocation)).hexdigest()[:12]}" if allocation else ""
        return self.folder / f"queue{suffix}.lock"

    def prune(self, tables: JobTables, now: float) -> None:
        for number in tables.ended_before(now - KEPT_S, _PRUNED_AT_ONCE):
            tables.remove(number)
            tables.unneeded_paths += [self.log_path(number), self.status_path(number)]
        tables.remove_messages_before(now - KEPT_S)
        tables.remove_unneeded_submissions()

    def _create(self, path: Path) -> None:
        for folder in (self.folder.parent.parent, self.folder.parent, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Closing a descriptor of an existing database would end the locks that SQLite holds on it in this process.
        with contextlib.suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)


def open_private(path: Path, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


def try_lock(path: Path) -> int | None:
    """A descriptor that holds the lock until it is closed. None if the lock is taken."""
    descriptor = open_private(path, os.O_RDWR)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return descriptor


def is_locked(path: Path) -> bool:
    if (descriptor := try_lock(path)) is not None:
        os.close(descriptor)
    return descriptor is None


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise StoreError(f"A newer gpuroom has written your job list, {path}. Upgrade this one.")
    for statement in SCHEMA if version == 0 else ():
        connection.execute(statement)


def _cause_and_fix(error: OSError | sqlite3.Error) -> str:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
        return "it is damaged. Move its folder away to start a new list."
    if name.startswith("SQLITE_BUSY"):
        return "another process keeps it locked, and may be suspended. `fuser -v` on it says which."
    return f"{getattr(error, 'strerror', None) or error}. Free some space, or choose another folder with GPUROOM_DATA."
