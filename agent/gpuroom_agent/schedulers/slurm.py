"""Find Slurm's jobs by the first process of each step, and by the notes of the prolog and the epilog."""

import os
import re
from collections.abc import Mapping

import psutil
from msgspec import Struct, structs

from gpuroom_agent.clock import uptime_s
from gpuroom_agent.processes.accounts import user_name
from gpuroom_agent.processes.environment import kept_variables
from gpuroom_agent.processes.proc_files import ProcessStat, read_cgroup, read_stat, read_text, try_read
from gpuroom_agent.processes.timed_reader import TimedReader
from gpuroom_agent.schedulers.slurm_gpus import GpuNumbering, gpu_names
from gpuroom_agent.schedulers.slurm_notes import SlurmNotes
from gpuroom_agent.schedulers.slurm_variables import NODE_VARIABLE, PREFIXES, job_of
from gpuroom_core.jobs import completed_job
from gpuroom_core.tracking.events import JobSample
from gpuroom_core.wire.report import Gpu, JobExit, ScheduledJob

_STEP_DAEMON = "slurmstepd"
_WHOLE_JOB_STEP = re.compile(r"\.(batch|interactive)\b")
_TIMEOUT_S = 1.0


class _Job(Struct):
    job: ScheduledJob
    gpu_names: set[str]
    started_s: float  # since boot
    pids: set[int] = set()
    used_uuids: set[str] = set()

    def add(self, other: "_Job") -> None:
        self.job, self.started_s = completed_job(self.job, other.job), min(self.started_s, other.started_s)
        self.gpu_names |= other.gpu_names
        self.pids |= other.pids


class SlurmFinder:
    def __init__(self, reader: TimedReader) -> None:
        # Only a machine that runs several `slurmd` needs to say which of its nodes this agent is for.
        self._node = os.environ.get(NODE_VARIABLE)
        self._reader, self._notes, self._numbering = reader, SlurmNotes(self._node), GpuNumbering()
        self._jobs: dict[str, _Job] = {}
        self._tried_pids: set[int] = set()

    def look_at(self, new: Mapping[int, ProcessStat], gpus: list[Gpu]) -> set[int]:
        """Returns the processes that Slurm is still starting."""
        parents = {pid: read_stat(pid) for pid in {stat.parent_pid for stat in new.values()}}
        steps = {pid: stat for pid, stat in new.items() if (of := parents[stat.parent_pid]) and of.name == _STEP_DAEMON}
        too_early = {pid for pid, stat in steps.items() if stat.name == _STEP_DAEMON}
        for pid in steps.keys() - too_early:
            self._add_process(pid, steps[pid].parent_pid)
        # An agent that is not root may see its own user's jobs, but not Slurm's daemons.
        identities = (process.identity for gpu in gpus for process in gpu.processes or ())
        others = {each.pid for each in identities if each.slurm_job and each.slurm_job not in self._jobs}
        for pid in others - self._tried_pids:
            self._add_process(pid, None)
        self._tried_pids = others
        return too_early

    def jobs(self, now: float, pids: set[int], gpus: list[Gpu]) -> list[JobSample]:
        notes, samples, boot_at = self._notes.read(), [], round(now - uptime_s(), 1)
        for key, note in notes.items():
            self._add(_Job(note.job, note.gpu_names, note.started_s))
            job = self._jobs[key]
            # A user can change the variables of a process, but not those of the prolog.
            restart_count = min(job.job.restart_count or 0, note.job.restart_count or 0)
            job.job = structs.replace(completed_job(note.job, job.job), restart_count=restart_count)
        for key, job in list(self._jobs.items()):
            job.pids &= pids
            job.used_uuids |= {gpu.device.uuid for gpu in gpus if _has_process_of(gpu, key)}
            found, uuids = notes.get(key), self._numbering.uuids(job.gpu_names, job.used_uuids, gpus)
            sample = JobSample(job.job, uuids, boot_at + job.started_s)
            if found and found.ended_s is not None:
                is_requeued = found.restarts_at_end > (job.job.restart_count or 0)
                sample.ended_at = boot_at + found.ended_s
                sample.exit = JobExit(reason="Requeued") if is_requeued else found.exit
            if sample.ended_at is not None or (uuids and (job.pids or found)):
                samples.append(sample)
            if sample.ended_at is not None or not (job.pids or found):
                del self._jobs[key]
        return samples

    def _add_process(self, pid: int, daemon_pid: int | None) -> None:
        if job := self._reader.read(pid, lambda: self._read_process(pid, daemon_pid), _TIMEOUT_S):
            self._add(job)

    def _add(self, job: _Job) -> None:
        self._jobs.setdefault(job.job.key, job).add(job)

    def _read_process(self, pid: int, daemon_pid: int | None) -> _Job | None:
        variables, stat = kept_variables(read_text(pid, "environ"), PREFIXES), read_stat(pid)
        uids = try_read(lambda: psutil.Process(pid).uids())
        job = uids and job_of(variables, user_name(uids.real), read_cgroup(pid).slurm_job)
        if not (job and stat) or self._node not in (None, variables.get(NODE_VARIABLE)):
            return None
        # A step inherits SLURM_JOB_GPUS from the batch script, which may run on another node.
        is_step = (
            not _WHOLE_JOB_STEP.search(read_text(daemon_pid, "cmdline"))
            if daemon_pid
            else "SLURM_STEP_GPUS" in variables
        )
        names = gpu_names(variables, "SLURM_STEP_GPUS" if is_step else "SLURM_JOB_GPUS")
        return _Job(job, names, stat.started_s, {pid})


def _has_process_of(gpu: Gpu, slurm_job: str) -> bool:
    # A MIG parent lists its instances' processes again.
    return not gpu.device.partitioned and any(each.identity.slurm_job == slurm_job for each in gpu.processes or ())
