"""Read the notes that `deploy/slurm/gpuroom-hook` writes when a job starts and ends.

A note is the file NODE.JOB.start or NODE.JOB.end. Each of its lines is NAME=VALUE, with the names of Slurm's variables.
UPTIME is the time of writing, in seconds since boot, and SQUEUE is what `squeue` said about the job at its end.
"""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from gpuroom_agent.processes.description import as_name
from gpuroom_agent.processes.proc_files import try_read
from gpuroom_agent.schedulers.slurm_gpus import gpu_names
from gpuroom_agent.schedulers.slurm_variables import NODE_VARIABLE, as_count, job_of
from gpuroom_core.wire.report import JobExit, ScheduledJob

FOLDER_VARIABLE = "GPUROOM_SLURM_DIR"
_DEFAULT_FOLDER = "/run/gpuroom-slurm"
_MAX_CHARS = 16384
# The array's id, the task, the wait status, the reason and the name.
_SQUEUE = re.compile(r"(\S*?)\|(\S*?)\|([0-9]{1,5})\|([^|]*)\|(.*)")
_EXIT_CODE = re.compile("([0-9]{1,3}):([0-9]{1,3})")


class Note(NamedTuple):
    file_name: str
    job: ScheduledJob
    gpu_names: set[str]
    started_s: float
    ended_s: float | None = None
    exit: JobExit | None = None
    restarts_at_end: int = 0  # It has already risen if the job is being requeued.


class SlurmNotes:
    def __init__(self, node: str | None) -> None:
        self._folder, self._node = Path(os.environ.get(FOLDER_VARIABLE) or _DEFAULT_FOLDER), node
        self._reported: dict[str, Note] = {}  # by the file's name

    def read(self) -> dict[str, Note]:
        """By the job's id. A job's end is given once. Its note is removed at the next call, when it is in the spool."""
        for name in self._reported:
            with contextlib.suppress(OSError):
                (self._folder / name).unlink()
        names = [name for name in try_read(lambda: os.listdir(self._folder)) or () if name.endswith((".start", ".end"))]
        self._reported = {name: note for name, note in self._reported.items() if name in names}
        notes: dict[str, Note] = {}
        # `.end` sorts first. So if a job has been started again, its earlier end is given before its new start.
        for name in sorted(names):
            if (note := self._read_note(name)) and note != self._reported.get(name):
                notes.setdefault(note.job.key, note)
                if note.ended_s is not None:
                    self._reported[name] = note
        return self._without_replaced(notes)

    def _without_replaced(self, notes: dict[str, Note]) -> dict[str, Note]:
        """If Slurm has given a job's GPU to a later job, the job has ended, although its epilog has not run."""
        for key, note in list(notes.items()):
            later = (other for other in notes.values() if other.started_s > note.started_s)
            if note.ended_s is None and any(note.gpu_names & other.gpu_names for other in later):
                self._reported[notes.pop(key).file_name] = note
        return notes

    def _read_note(self, name: str) -> Note | None:
        try:
            with open(self._folder / name, encoding="utf-8", errors="replace") as file:
                lines = [line.partition("=") for line in file.read(_MAX_CHARS).split("\n")]
            times_s = [float(value) for key, _, value in lines if key == "UPTIME"]
        except (OSError, ValueError):
            return None
        variables = {key: value for key, _, value in lines if value}
        if squeue := _SQUEUE.fullmatch(variables.get("SQUEUE", "")):
            variables |= {
                "SLURM_ARRAY_JOB_ID": squeue[1],
                "SLURM_ARRAY_TASK_ID": squeue[2],
                "SLURM_JOB_NAME": squeue[5],
            }
        restarts = [value for key, _, value in lines if key == "SLURM_JOB_RESTART_COUNT"] or ["0"]
        job = job_of(variables | {"SLURM_RESTART_COUNT": restarts[0]}, variables.get("SLURM_JOB_USER"))
        if not (job and times_s) or self._node not in (None, variables.get(NODE_VARIABLE)):
            return None
        # The note of an end begins with that of the start, if the prolog has written one.
        note = Note(name, job, gpu_names(variables, "SLURM_JOB_GPUS"), times_s[0])
        if not name.endswith(".end"):
            return note
        exit = _exit(squeue, variables.get("SLURM_JOB_EXIT_CODE2", ""))
        return note._replace(ended_s=times_s[-1], exit=exit, restarts_at_end=as_count(restarts[-1]) or 0)


def _exit(squeue: re.Match[str] | None, exit_code: str) -> JobExit | None:
    if squeue:
        status, signal = divmod(int(squeue[3]), 256)
        reason = None if squeue[4] == "None" else as_name(squeue[4])
        return JobExit(None if signal else status, signal % 128 or None, reason)
    # The epilog's own variable is 0:0 also for a job that was cancelled or has reached its time limit.
    found = _EXIT_CODE.fullmatch(exit_code)
    return JobExit(int(found[1]) or None, int(found[2]) or None) if found and exit_code != "0:0" else None
