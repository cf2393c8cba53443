"""List the jobs that have GPUs on this machine."""

import os
from pathlib import Path

from gpuroom_agent.processes.proc_files import read_stat
from gpuroom_agent.processes.timed_reader import TimedReader
from gpuroom_agent.schedulers.pods import PodFinder
from gpuroom_agent.schedulers.slurm import SlurmFinder
from gpuroom_core.tracking.events import JobList
from gpuroom_core.wire.report import REPORT_EVERY_S, Gpu

# While memory moves, the agent reports several times a second. Only the end of a job is worth scanning for that often.
_SCAN_EVERY_S, _SCAN_WITH_JOBS_EVERY_S = REPORT_EVERY_S - 0.5, 0.3


class JobFinder:
    def __init__(self, host: Path = Path("/")) -> None:
        reader = TimedReader()
        self._slurm, self._pods = SlurmFinder(reader), PodFinder(reader, host)
        self._seen_pids: set[int] = set()
        self._scan_at = float("-inf")

    def poll(self, now: float, gpus: list[Gpu]) -> list[JobList]:
        """Each process is looked at once, so a scan of a quiet machine only lists one folder."""
        if now < self._scan_at or not gpus:
            return []
        pids = {int(name) for name in os.listdir("/proc") if name.isdecimal()}
        new = {pid: stat for pid in pids - self._seen_pids if (stat := read_stat(pid))}
        # A process that has not yet started its own program is looked at again.
        too_early = self._slurm.look_at(new, gpus) | self._pods.look_at(new)
        self._seen_pids = pids - too_early
        jobs = [*self._slurm.jobs(now, pids, gpus), *self._pods.jobs(now, pids, gpus)]
        self._scan_at = now + (_SCAN_WITH_JOBS_EVERY_S if jobs else _SCAN_EVERY_S)
        return [JobList(jobs)]
