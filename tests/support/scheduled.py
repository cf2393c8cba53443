"""GPUs of a `Story` that a scheduler has given to a Slurm job or a pod."""

from dataclasses import replace

from gpuroom_agent.sources.simulation.source import SimulatedJob
from gpuroom_core.wire.report import JobExit, ScheduledJob
from support.story import card, job

FINISHED = JobExit(exit_status=0)


def slurm_job(number, account="physics", user="trainer", **more):
    return ScheduledJob(str(number), account=account, user=user, **more)


def pod(name, namespace="speech"):
    return ScheduledJob(namespace=namespace, pod=name)


def process_of(scheduled, pid, mib, start=0, end=float("inf"), **more):
    identity = {"slurm_job": scheduled.slurm_job, "slurm_alias": scheduled.slurm_alias, "pod": scheduled.pod}
    identity |= {"slurm_account": scheduled.account, "namespace": scheduled.namespace}
    return job(pid, mib, start, end, scheduled.user, **identity, **more)


def given(*turns, processes=(), total_mib=81920):
    """Each turn is a job, its start, its end and its exit. The last three may be left out."""
    complete = [(*turn, *(0, float("inf"), None)[len(turn) - 1 :]) for turn in turns]

    def scheduler(at):
        return next((SimulatedJob(each, exit) for each, start, end, exit in complete if start <= at < end), None)

    return replace(card(total_mib, *processes), scheduler=scheduler)
