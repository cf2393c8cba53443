"""Add jobs to this user's queue, resume a stopped queue, or queue ended jobs again."""

import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct, structs

from gpuroom.config.schema import ConfigFile
from gpuroom.config.thresholds import build_policy
from gpuroom.jobs.queues import describe_suspension, own_allocation, served_submissions, stopped_queues
from gpuroom.jobs.records import ACTIVE_STATES, FAILED_STATES, ListedJob, Submission, family_key, job_id
from gpuroom.jobs.store import JobStore, try_lock
from gpuroom.jobs.tables import JobTables
from gpuroom.jobs.unwatched import settle_unwatched
from gpuroom.launch.job_environment import caller_environment
from gpuroom.launch.run_options import RunFlags
from gpuroom.launch.selection import GpuSelector
from gpuroom.launch.visibility import VisibleGpuQuery
from gpuroom.notify.sending import check_urls
from gpuroom_core.errors import GpuroomError, NoRoom
from gpuroom_core.text import counted, some_of

MAX_WAITING_JOBS = 100_000


class Queued(Struct):
    submissions: list[int]
    lock_descriptor: int | None  # of the queue, if it has no other process; the caller must then serve it
    revision: int  # of the job list, just after this
    headline: str
    notes: list[str]


def new_submission(flags: RunFlags, config: ConfigFile) -> Submission:
    try:
        folder = os.getcwdb()
    except OSError:
        raise GpuroomError("The current folder has been deleted. Change to the one that the jobs need.") from None
    os.umask(umask := os.umask(0o077))
    # The queue's process may have been started in another folder.
    given = {name: getattr(config, name) for name in ("ca_file", "data", "user_data")}
    paths = {name: os.path.abspath(os.path.expanduser(path)) for name, path in given.items() if path}
    return Submission(folder, _encoded(caller_environment()), umask, flags, structs.replace(config, **paths))


def check_submission(submission: Submission) -> None:
    """Raises NoRoom if its jobs could never start here, and GpuroomError for any other mistake."""
    flags, config = submission.flags, submission.config
    if flags.max_gpus and flags.count > flags.max_gpus:
        raise GpuroomError(f"Each job needs {flags.count} GPUs, so --max-gpus must be at least {flags.count}.")
    if flags.no_claim:
        raise GpuroomError("Without claims, the queue would start all its jobs at once on one GPU. Remove --no-claim.")
    build_policy(config.alerts)
    flags.run_options(config)
    options = structs.replace(flags.selection_options(submission.variables()), claim=False, wait_s=None)
    options.request.mem = None if flags.mem == "auto" else flags.mem
    gpu_query = VisibleGpuQuery()
    check_urls(flags.notify_urls(config))
    try:
        GpuSelector(config, gpu_query, warn=lambda _: None).select(options)
    except NoRoom as refusal:
        if refusal.code != "no_room":
            raise


def submit(store: JobStore, submission: Submission, commands: Sequence[str]) -> Queued:
    folder = os.fsdecode(submission.folder)
    jobs = [ListedJob(command, family_key(command, folder), time.time()) for command in commands]
    with store.transaction() as tables:
        joining = _Joining(store, tables)
        joining.add(submission, jobs)
        return joining.finish(f"Queued {_describe(jobs)}.")


def resume(store: JobStore) -> Queued:
    with store.transaction() as tables:
        settle_unwatched(store, tables, time.time())
        if not (stopped := stopped_queues(store, tables)):
            if served_submissions(store, tables):
                raise GpuroomError(" ".join(describe_suspension(store)) or "Your queue is already running.")
            raise GpuroomError("No queue of yours is stopped here. `gpuroom rerun` starts failed jobs again.")
        chosen = max(reversed(stopped), key=lambda numbers: "waiting" in tables.states_of(numbers))
        joining, counts = _Joining(store, tables), tables.states_of(chosen)
        joining.take_over(chosen)
        if counts.get("interrupted"):
            interrupted = counted(counts["interrupted"], "job")
            joining.notes.append(
                f"It has {interrupted} that a stop has interrupted. Only `gpuroom rerun` restarts those."
            )
        return joining.finish(f"Resumed the queue, with {counted(counts.get('waiting', 0), 'waiting job')}.")


def rerun(store: JobStore, ids: Sequence[str], changed_flags: Mapping[str, Any]) -> Queued:
    """Each becomes a new job, in its old folder and environment. Without `ids`, the last queue's failed jobs."""
    with store.transaction() as tables:
        settle_unwatched(store, tables, time.time())
        named = {job.number: job for job in map(tables.job_named, ids)}
        jobs = list(named.values()) if ids else _last_failed_jobs(tables)
        submissions = {job.submission: _submission_to_rerun(tables, job, changed_flags) for job in jobs}
    for submission in submissions.values():
        check_submission(submission)
    with store.transaction() as tables:
        joining, copies = _Joining(store, tables), defaultdict[int | None, list[ListedJob]](list)
        pairs = [(job, ListedJob(job.command, job.family, time.time())) for job in jobs]
        for job, copy in pairs:
            if tables.job(job.number).rerun_as != job.rerun_as:
                raise GpuroomError(f"Another command has just queued {job.id} again. `gpuroom jobs` shows it.")
            copies[job.submission].append(copy)
        for number, own in copies.items():
            joining.add(submissions[number], own)
        for job, copy in pairs:
            tables.save(structs.replace(job, rerun_as=copy.number))
        old_ids = some_of([job.id for job in jobs], 8)
        return joining.finish(f"Queued {_describe([copy for _, copy in pairs])}, in place of {old_ids}.")


class _Joining:
    """One transaction that puts submissions into the queue of this allocation, and starts that queue if need be."""

    def __init__(self, store: JobStore, tables: JobTables) -> None:
        self._store, self._tables, self._allocation = store, tables, own_allocation()
        self._own: list[int] = []
        self.notes: list[str] = []
        settle_unwatched(store, tables, time.time())
        self._lock_descriptor = try_lock(store.queue_lock_path(self._allocation))
        earlier, queues = tables.submissions_in(self._allocation), tables.queues()
        if self._lock_descriptor is not None:
            # The user may be queueing the same commands again, so a killed queue goes on only with `--resume`.
            tables.move_submissions(earlier, None)
            earlier = []
        self._queue = queues[earlier[0]][0] if earlier else max((queue for queue, _ in queues.values()), default=0) + 1
        self._latest = tables.submission(earlier[-1]) if earlier else None

    def add(self, submission: Submission, jobs: list[ListedJob]) -> None:
        tables = self._tables
        if tables.states_of(tables.queues()).get("waiting", 0) + len(jobs) > MAX_WAITING_JOBS:
            raise GpuroomError(f"At most {MAX_WAITING_JOBS:,} of your jobs can wait. Queue these later.")
        number = tables.add_submission(self._with_queue_flags(submission), self._queue, self._allocation)
        self._own.append(number)
        for job in jobs:
            job.submission = number
            tables.add(job)

    def take_over(self, numbers: list[int]) -> None:
        self._tables.move_submissions(numbers, self._allocation, self._queue)
        self._own += numbers
        for number in numbers:
            if submission := self._tables.submission(number):
                submission.resumed_at = time.time()
                self._tables.save_submission(number, _in_own_allocation(submission))

    def finish(self, headline: str) -> Queued:
        self._store.prune(self._tables, time.time())
        stopped = [number for numbers in stopped_queues(self._store, self._tables) for number in numbers]
        if waiting := self._tables.states_of(stopped).get("waiting"):
            self.notes.append(
                f"A stopped queue still has {counted(waiting, 'waiting job')}. `gpuroom queue --resume` starts them, "
                "and `gpuroom cancel --stopped` removes them."
            )
        notes = [*dict.fromkeys(self.notes), *describe_suspension(self._store)]
        return Queued(self._own, self._lock_descriptor, self._tables.revision(), headline, notes)

    def _with_queue_flags(self, submission: Submission) -> Submission:
        """Two flags are about the queue as a whole, so added jobs get them too."""
        flags, running = submission.flags, self._latest.flags if self._latest else RunFlags()
        if running.max_gpus and not flags.max_gpus:
            if flags.count > running.max_gpus:
                raise GpuroomError(
                    f"Each job needs {flags.count} GPUs, but your queue has --max-gpus {running.max_gpus}. Give a "
                    "larger --max-gpus."
                )
            flags = structs.replace(flags, max_gpus=running.max_gpus)
            self.notes.append(f"The queue's --max-gpus {running.max_gpus} applies to these jobs too.")
        if running.notify and not (flags.notify or flags.no_notify or running.no_notify):
            flags = structs.replace(flags, notify=running.notify)
            self.notes.append("The queue's --notify applies to these jobs too.")
        return structs.replace(submission, flags=flags)


def _last_failed_jobs(tables: JobTables) -> list[ListedJob]:
    queue = max((queue for queue, _ in tables.queues().values()), default=0)
    jobs = tables.of_submissions(tables.submissions_of_queue(queue))
    if failed := [job for job in jobs if job.state in FAILED_STATES and job.rerun_as is None]:
        return failed
    raise GpuroomError(
        "Your last queue has no failed job that is left to run again. To run other jobs again, name them, as in "
        "`gpuroom rerun j12`. `gpuroom jobs --failed` lists them."
    )


def _submission_to_rerun(tables: JobTables, job: ListedJob, changed_flags: Mapping[str, Any]) -> Submission:
    if job.state in ACTIVE_STATES:
        raise GpuroomError(f"{job.id} is still {job.state}. To start it afresh, first run `gpuroom cancel {job.id}`.")
    if job.rerun_as and (copy := tables.job(job.rerun_as)).state != "cancelled":
        raise GpuroomError(f"{job.id} was already queued again, as {copy.id}. Its state is '{copy.state}'.")
    if job.submission is None:
        raise GpuroomError(
            f"{job.id} was started by `gpuroom run`, which keeps no environment. Run that command again."
        )
    if (submission := tables.submission(job.submission)) is None:
        raise GpuroomError(f"{job.id} has finished, and its environment was deleted. Queue its command again.")
    # The two policies exclude each other, so a new one replaces the old.
    policies = {"pack": False, "exclusive": False} if changed_flags.keys() & {"pack", "exclusive"} else {}
    flags = structs.replace(submission.flags, **{**policies, **changed_flags})
    return _in_own_allocation(structs.replace(submission, flags=flags))


def _in_own_allocation(submission: Submission) -> Submission:
    """The GPUs and the variables of an earlier Slurm job do not apply in this one."""
    variables = submission.variables()
    if variables.get("SLURM_JOB_ID", "") == own_allocation():
        return submission

    def is_slurm_s(name: str) -> bool:
        return name.startswith("SLURM_") or name == "CUDA_VISIBLE_DEVICES"

    kept = {name: value for name, value in variables.items() if not is_slurm_s(name)}
    current = {name: value for name, value in os.environ.items() if is_slurm_s(name)}
    return structs.replace(submission, environment=_encoded(kept | current))


def _encoded(variables: Mapping[str, str]) -> list[bytes]:
    return [os.fsencode(f"{name}={value}") for name, value in variables.items()]


def _describe(jobs: Sequence[ListedJob]) -> str:
    first, last = min(job.number for job in jobs), max(job.number for job in jobs)
    return f"the job {job_id(first)}" if first == last else f"{len(jobs)} jobs, {job_id(first)} to {job_id(last)}"
