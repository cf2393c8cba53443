"""The ways of choosing a GPU without gpuroom. Each yields (task, GPU) for the waiting tasks that it starts now.

A job stays on the node that it was started on. Only `one_job_per_gpu`, a batch scheduler, chooses among all nodes.
"""

from workload import GPU_MIB, GPUS, GPUS_PER_NODE, STEP_S

RETRY_S = 30


def _free_mib(tasks):
    return GPU_MIB - sum(task.used_mib for task in tasks)


def _own_gpus(task):
    return range(task.first_gpu, task.first_gpu + GPUS_PER_NODE)


def _retrying(waiting, now):
    """Each script retries every 30 s, counted from its arrival, as `until nvisel ...; do sleep 30; done` would."""
    return [task for task in waiting if (now - task.arrives_at) % RETRY_S < STEP_S]


def most_free_now(waiting, gpus, now, tie=lambda task, gpu: gpu):
    for task in _retrying(waiting, now):
        best = max(_own_gpus(task), key=lambda gpu, task=task: (_free_mib(gpus[gpu]), tie(task, gpu)))
        if _free_mib(gpus[best]) >= task.asked_mib:
            yield task, best


def most_free_ties_spread(waiting, gpus, now):
    """A stronger baseline: jobs that see the same figures do not all choose the same GPU."""
    return most_free_now(
        waiting, gpus, now, lambda task, gpu: (task.number // (GPUS // GPUS_PER_NODE) + gpu) % GPUS_PER_NODE
    )


def first_idle(waiting, gpus, now):
    for task in _retrying(waiting, now):
        idle = next((gpu for gpu in _own_gpus(task) if _free_mib(gpus[gpu]) == GPU_MIB), None)
        if idle is not None:
            yield task, idle


def one_job_per_gpu(waiting, gpus, now):
    """The first idle GPU, with a lock, as when a batch scheduler assigns whole GPUs."""
    yield from zip(list(waiting), [gpu for gpu in range(GPUS) if not gpus[gpu]], strict=False)


def always_gpu0(waiting, gpus, now):
    yield from [(task, task.first_gpu) for task in waiting]
