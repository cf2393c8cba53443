"""The demo's Slurm node: one job that uses its GPUs well, one that asks for too much, and an array."""

import math
from collections.abc import Callable
from functools import lru_cache

from gpuroom_agent.sources.simulation.source import SimulatedGpu, SimulatedJob, SimulatedProcess
from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire.report import Identity, JobExit, ScheduledJob

_TASK_S = 20 * MINUTE_S
_FIRST_TASK_AT_S = -120 * MINUTE_S
_PRETRAIN = SimulatedJob(ScheduledJob("4810", account="sim-lang-lab", user="sim-language", name="pretrain"))
_FINETUNE = SimulatedJob(ScheduledJob("4821", account="sim-speech-lab", user="sim-speech", name="finetune"))


@lru_cache(maxsize=16)
def _task(number: int) -> SimulatedJob:
    job = ScheduledJob(str(4900 + number), f"4830_{number}", "sim-vision-lab", user="sim-vision", name="sweep")
    return SimulatedJob(job, JobExit(exit_status=0))


def _gpu(job_at: Callable[[float], SimulatedJob], used_mib: int, ratio: float, rank: int | None = None) -> SimulatedGpu:
    def script(at: float) -> list[SimulatedProcess]:
        job = job_at(at).job
        who = Identity(10 * int(job.key) + (rank or 0), job.user, "python", f"python {job.name}.py", local_rank=rank)
        who.slurm_job, who.slurm_alias, who.slurm_account = job.slurm_job, job.slurm_alias, job.account
        wave = 0.9 + 0.1 * math.sin(at / 200)
        return [SimulatedProcess(who, used_mib, utilization_ratio=round(ratio * wave, 2))] if used_mib else []

    return SimulatedGpu("NVIDIA A100-SXM4-80GB", 81920, script, scheduler=job_at)


def slurm_node() -> list[SimulatedGpu]:
    return [
        *(_gpu(lambda at: _PRETRAIN, 66000, 0.97, rank) for rank in range(2)),
        _gpu(lambda at: _FINETUNE, 9200, 0.25),
        _gpu(lambda at: _FINETUNE, 0, 0),
        _gpu(lambda at: _task(max(0, int((at - _FIRST_TASK_AT_S) // _TASK_S))), 6100, 0.5),
    ]
