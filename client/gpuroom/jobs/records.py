"""Job list format 1: a job, and the submission that queued it. Fields may only be added."""

import hashlib
import os
import re

from msgspec import Struct

from gpuroom.config.schema import ConfigFile
from gpuroom.launch.retrying import NextAttempt
from gpuroom.launch.run_options import RunFlags
from gpuroom_agent.ledger.job_process import JobProcess
from gpuroom_agent.processes.redaction import redact_shell_line
from gpuroom_core.command_lines import family_of
from gpuroom_core.postmortem.retry import Room
from gpuroom_core.units import Size
from gpuroom_core.wire.report import JobGpu
from gpuroom_core.wire.values import JobState

ACTIVE_STATES = ("waiting", "running")
FAILED_STATES = ("failed", "interrupted")


class ListedJob(Struct, omit_defaults=True):
    """The fields about a start or an end are those of the latest attempt."""

    command: str  # a shell command; that of `run` is stored without its secrets
    family: str  # equal for commands in one folder that differ only in their values
    submitted_at: float
    number: int = 0  # the list gives it
    submission: int | None = None  # None for a job of `run`
    state: JobState = "waiting"
    attempts: int = 0
    launcher: JobProcess | None = None  # the `run` that has the job
    process: JobProcess | None = None
    started_at: float | None = None
    ended_at: float | None = None
    gpus: dict[str, str] = {}  # UUID to label
    has_whole_gpus: bool = False
    peak_bytes: int | None = None
    exit_status: int | None = None
    cause: str | None = None
    outcome: str = ""  # why it has ended or why it waits, in a few words
    summary: str = ""  # the same in full
    run_id: str | None = None  # of its run record and its claim
    probe_folder: bytes | None = None
    log_start_bytes: int = 0
    retry_room: Room | None = None  # only if `--retry` has an attempt left, for the case that the queue is killed
    size: Size | None = None  # what it may use on each GPU
    has_limit: bool = False
    next_attempt: NextAttempt | None = None
    stop_as: JobState | None = None  # the user is stopping it, and it will end in this state
    rerun_as: int | None = None
    gpu_use: list[JobGpu] = []

    @property
    def id(self) -> str:
        return job_id(self.number)

    @property
    def shown_command(self) -> str:
        return redact_shell_line(self.command)

    def run_time_s(self, now: float) -> float | None:
        """None if it has not started, or if its end was not seen."""
        is_running = self.state == "running"
        if self.started_at is None or not (is_running or self.exit_status is not None):
            return None
        return max(0.0, (now if is_running else self.ended_at or now) - self.started_at)


class Submission(Struct):
    """Paths and variables are bytes, because they need not be UTF-8."""

    folder: bytes
    environment: list[bytes]  # each is NAME=VALUE
    umask: int
    flags: RunFlags
    config: ConfigFile
    resumed_at: float = 0.0

    def variables(self) -> dict[str, str]:
        return {name: value for name, _, value in (os.fsdecode(each).partition("=") for each in self.environment)}


def job_id(number: int) -> str:
    """The letter tells it from a PID and from a Slurm job."""
    return f"j{number}"


def number_of(text: str) -> int | None:
    found = re.fullmatch(r"[jJ]([0-9]{1,15})", text)
    return int(found[1]) if found else None


def family_key(command: str, folder: str) -> str:
    return hashlib.sha256(f"{folder}\0{family_of(command)}".encode(errors="surrogateescape")).hexdigest()[:24]
