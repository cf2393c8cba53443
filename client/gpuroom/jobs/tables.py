"""The SQL of the job list. All methods of one `JobTables` are in one transaction."""

import sqlite3
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from gpuroom.jobs.records import ListedJob, Submission, number_of
from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable

FORMAT_VERSION = 1
SCHEMA = (
    # AUTOINCREMENT never gives a number twice. Each change gives its job the next revision.
    """CREATE TABLE jobs (number INTEGER PRIMARY KEY AUTOINCREMENT, revision INTEGER NOT NULL, state TEXT NOT NULL,
        submission INTEGER, family TEXT NOT NULL, ended_at REAL, record BLOB NOT NULL)""",
    "CREATE INDEX jobs_by_revision ON jobs (revision)",
    "CREATE INDEX jobs_by_state ON jobs (state, submission)",
    "CREATE INDEX jobs_by_family ON jobs (family, ended_at)",
    "CREATE INDEX jobs_by_end ON jobs (ended_at)",
    # Submissions that ran together share a `queue`. `allocation` is null once that queue has ended or was stopped.
    """CREATE TABLE submissions (number INTEGER PRIMARY KEY AUTOINCREMENT, queue INTEGER NOT NULL, allocation TEXT,
        record BLOB NOT NULL)""",
    "CREATE TABLE messages (receiver TEXT NOT NULL, subject TEXT NOT NULL, sent_at REAL NOT NULL)",
    "CREATE TABLE problems (name TEXT PRIMARY KEY, text TEXT NOT NULL)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_NEXT_REVISION = "(SELECT coalesce(max(revision), 0) + 1 FROM jobs)"
_decode_job = msgspec.json.Decoder(ListedJob).decode


class JobTables:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        self.unneeded_paths: list[Path] = []  # deleted after the commit, because a rollback would need them again

    def add(self, job: ListedJob) -> ListedJob:
        columns = "revision, state, submission, family, ended_at, record"
        cursor = self._execute(f"INSERT INTO jobs ({columns}) VALUES ({_NEXT_REVISION}, ?, ?, ?, ?, ?)", _row(job))
        job.number = cursor.lastrowid or 0
        return job

    def save(self, job: ListedJob) -> None:
        columns = f"revision = {_NEXT_REVISION}, state = ?, submission = ?, family = ?, ended_at = ?, record = ?"
        self._execute(f"UPDATE jobs SET {columns} WHERE number = ?", (*_row(job), job.number))

    def remove(self, number: int) -> None:
        self._execute("DELETE FROM jobs WHERE number = ?", (number,))

    def job(self, number: int) -> ListedJob:
        if found := self._jobs("number = ?", number):
            return found[0]
        raise GpuroomError(f"You have no job j{number} on this machine. `gpuroom jobs` lists your jobs.")

    def job_named(self, text: str) -> ListedJob:
        if (number := number_of(text)) is None:
            hint = f"Did you mean j{text}?" if text.isdecimal() and len(text) < 9 else "An id looks like j12."
            raise GpuroomError(f"'{printable(text, 40)}' is not a job's id. {hint} `gpuroom jobs` lists your jobs.")
        return self.job(number)

    def all(self) -> list[ListedJob]:
        return self._jobs("1")

    def in_state(self, state: str, submissions: Collection[int] | None = None) -> list[ListedJob]:
        among = "" if submissions is None else f" AND submission IN ({_listed(submissions)})"
        return self._jobs(f"state = ?{among}", state)

    def with_own_process(self) -> list[ListedJob]:
        """The jobs that run, and those that a `run` waits with."""
        return self._jobs("state = 'running' OR (state = 'waiting' AND submission IS NULL)")

    def of_submissions(self, numbers: Collection[int]) -> list[ListedJob]:
        return self._jobs(f"submission IN ({_listed(numbers)})")

    def states_of(self, submissions: Collection[int]) -> dict[str, int]:
        """How many of their jobs are in each state."""
        query = f"SELECT state, count(*) FROM jobs WHERE submission IN ({_listed(submissions)}) GROUP BY state"
        return dict(self._execute(query))

    def has_active_jobs(self, submissions: Collection[int]) -> bool:
        wanted = f"state IN ('waiting', 'running') AND submission IN ({_listed(submissions)})"
        return bool(self._value(f"SELECT 1 FROM jobs WHERE {wanted} LIMIT 1"))

    def waiting_in(self, submissions: Collection[int]) -> Iterator[tuple[int, int, str]]:
        """The number, submission and family of each job, in their order."""
        wanted = f"state = 'waiting' AND submission IN ({_listed(submissions)})"
        return self._execute(f"SELECT number, submission, family FROM jobs WHERE {wanted} ORDER BY number")

    def started_in_family(self, family: str, ended_since: float, limit: int) -> list[ListedJob]:
        """Those that run, and the last that have ended since then."""
        ended = "SELECT number FROM jobs WHERE family = ?1 AND ended_at >= ?2 ORDER BY ended_at DESC LIMIT ?3"
        running = "SELECT number FROM jobs INDEXED BY jobs_by_state WHERE state = 'running' AND family = ?1"
        return self._jobs(f"number IN ({ended}) OR number IN ({running})", family, ended_since, limit)

    def revision(self) -> int:
        return int(self._value("SELECT max(revision) FROM jobs") or 0)

    def changed_since(self, revision: int) -> list[ListedJob]:
        return self._jobs("revision > ?", revision, order="revision")

    def ended_before(self, time: float, limit: int) -> list[int]:
        return self._column("SELECT number FROM jobs WHERE ended_at < ? LIMIT ?", time, limit)

    def add_submission(self, submission: Submission, queue: int, allocation: str) -> int:
        statement = "INSERT INTO submissions (queue, allocation, record) VALUES (?, ?, ?)"
        return self._execute(statement, (queue, allocation, msgspec.json.encode(submission))).lastrowid or 0

    def save_submission(self, number: int, submission: Submission) -> None:
        self._execute("UPDATE submissions SET record = ? WHERE number = ?", (msgspec.json.encode(submission), number))

    def submission(self, number: int) -> Submission | None:
        record = self._value("SELECT record FROM submissions WHERE number = ?", number)
        return msgspec.json.decode(record, type=Submission) if record else None

    def submissions_in(self, allocation: str) -> list[int]:
        return self._column("SELECT number FROM submissions WHERE allocation = ? ORDER BY number", allocation)

    def submissions_of_queue(self, queue: int) -> list[int]:
        return self._column("SELECT number FROM submissions WHERE queue = ? ORDER BY number", queue)

    def queues(self) -> dict[int, tuple[int, str | None]]:
        """The queue and the allocation of each submission."""
        rows = self._execute("SELECT number, queue, allocation FROM submissions ORDER BY number")
        return {number: (queue, allocation) for number, queue, allocation in rows}

    def move_submissions(self, numbers: Collection[int], allocation: str | None, queue: int | None = None) -> None:
        changes = "allocation = ?, queue = coalesce(?, queue)"
        self._execute(f"UPDATE submissions SET {changes} WHERE number IN ({_listed(numbers)})", (allocation, queue))

    def remove_unneeded_submissions(self) -> None:
        """They hold secrets, so each is kept only while one of its jobs may still have to run."""
        needed = "SELECT submission FROM jobs WHERE state != 'finished' AND submission IS NOT NULL"
        unneeded = f"allocation IS NULL AND number NOT IN ({needed})"
        # The latest queue keeps its empty rows, so that `rerun` does not take an earlier one for the last.
        self._execute(f"DELETE FROM submissions WHERE {unneeded} AND queue < (SELECT max(queue) FROM submissions)")
        self._execute(f"UPDATE submissions SET record = x'' WHERE {unneeded} AND record != x''")

    def messages_since(self, receiver: str, since: float) -> list[tuple[str, float]]:
        query = "SELECT subject, sent_at FROM messages WHERE receiver = ? AND sent_at >= ?"
        return list(self._execute(query, (receiver, since)))

    def add_message(self, receiver: str, subject: str, sent_at: float) -> None:
        self._execute("INSERT INTO messages VALUES (?, ?, ?)", (receiver, subject, sent_at))

    def remove_message(self, receiver: str, sent_at: float) -> None:
        self._execute("DELETE FROM messages WHERE receiver = ? AND sent_at = ?", (receiver, sent_at))

    def remove_messages_before(self, time: float) -> None:
        self._execute("DELETE FROM messages WHERE sent_at < ?", (time,))

    def problems(self) -> list[str]:
        return self._column("SELECT text FROM problems ORDER BY name")

    def set_problem(self, name: str, text: str | None) -> None:
        """`jobs` shows it, because nobody reads the output of a detached queue."""
        self._execute("DELETE FROM problems WHERE name = ?", (name,))
        if text:
            self._execute("INSERT INTO problems VALUES (?, ?)", (name, text))

    def _jobs(self, condition: str, *values: object, order: str = "number") -> list[ListedJob]:
        rows = self._execute(f"SELECT number, record FROM jobs WHERE {condition} ORDER BY {order}", values)
        return [msgspec.structs.replace(_decode_job(record), number=number) for number, record in rows]

    def _column(self, query: str, *values: object) -> list[Any]:
        return [row[0] for row in self._execute(query, values)]

    def _value(self, query: str, *values: object) -> Any:
        return next(iter(self._column(query, *values)), None)


def _row(job: ListedJob) -> tuple[object, ...]:
    return job.state, job.submission, job.family, job.ended_at, msgspec.json.encode(job)


def _listed(numbers: Collection[int]) -> str:
    return ",".join(str(int(number)) for number in numbers)
