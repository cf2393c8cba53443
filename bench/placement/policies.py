"""The ways of choosing a GPU. Each yields (task, GPU) for the waiting tasks that it starts now.

A job stays on the node that it was started on. Only `one_job_per_gpu`, a batch scheduler, chooses among all nodes.
"""

from workload import GPU_MIB, GPUS, GPUS_PER_NODE

from gpuroom_agent.sources.simulation.node import SimulatedNode
from gpuroom_agent.sources.simulation.source import SimulatedGpu, SimulatedProcess
from gpuroom_core.placement.claims import Claim, PlacementRequest
from gpuroom_core.placement.decision import try_grant
from gpuroom_core.placement.room import node_capacity
from gpuroom_core.units import MIB, Size
from gpuroom_core.wire.report import Identity

STEP_S = 5
RETRY_S = 30


def _free_mib(tasks):
    return GPU_MIB - sum(task.used_mib for task in tasks)


def _first_gpu_of_own_node(task):
    """Jobs are started on the nodes in turn."""
    return task.number % (GPUS // GPUS_PER_NODE) * GPUS_PER_NODE


def _own_gpus(task):
    first = _first_gpu_of_own_node(task)
    return range(first, first + GPUS_PER_NODE)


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
    yield from [(task, _first_gpu_of_own_node(task)) for task in waiting]


class Gpuroom:
    """`gpuroom run --wait`: the real tracker sees the GPUs, and the real placement code decides.

    `run` waits only for the node that it was started on, so each node has its own queue.
    """

    def __init__(self):
        self._claims, self._nodes, self._seen = {}, None, None

    def __call__(self, waiting, gpus, now):
        self._nodes = self._nodes or {first: self._node(first, gpus) for first in range(0, GPUS, GPUS_PER_NODE)}
        for node in self._nodes.values():
            node.sample(now)
        yield from most_free_now([task for task in waiting if not task.claims], gpus, now)
        running = {task for tasks in gpus for task in tasks}
        # To save time, serve the queues only when a job has arrived or ended, and otherwise once a minute.
        if (running, len(waiting)) != self._seen or now % 60 < STEP_S:
            self._claims = {task: claim for task, claim in self._claims.items() if claim.waiting or task in running}
            for first, node in self._nodes.items():
                queue = [task for task in waiting if task.claims and _first_gpu_of_own_node(task) == first]
                yield from self._serve_queue(node, queue, now)
            self._seen = {task for tasks in gpus for task in tasks}, len(waiting)

    def _serve_queue(self, node, queue, now):
        reading = node.report(now).reading
        earlier, capacity, max_room_bytes = [], None, None
        for task in queue:
            if capacity is None:
                held = [claim for claim in self._claims.values() if claim.node == node.name]
                capacity = node_capacity(node.name, reading, held, {})
            request = PlacementRequest(Size(task.asked_mib * MIB), node=node.name)
            claim = self._claims.get(task) or Claim(str(task.number), request, "user", now, now, 30)
            # Far back in the queue, skip a claim that is larger than any unreserved room.
            if len(earlier) < 4 or max_room_bytes is None or request.size.fixed_bytes <= max_room_bytes:
                claim, decision = try_grant(claim, [capacity], earlier, now)
                reserved = {uuid for other in (*earlier, claim) for uuid in other.reserved}
                max_room_bytes = max(each.room_bytes for each in capacity.gpus if each.gpu.device.uuid not in reserved)
            self._claims[task] = claim
            if claim.waiting:
                earlier.append(claim)
            else:
                capacity = None
                yield task, int(claim.node) + decision.gpus[0].gpu.device.index

    def _node(self, first, gpus):
        def script(gpu):
            return lambda _: [
                SimulatedProcess(
                    Identity(task.number, "user" if task.claims else "outsider", claim_id=str(task.number)),
                    task.used_mib,
                )
                for task in gpus[gpu]
                if task.used_mib
            ]

        simulated_gpus = [
            SimulatedGpu("simulated", GPU_MIB, script(gpu)) for gpu in range(first, first + GPUS_PER_NODE)
        ]
        return SimulatedNode(str(first), simulated_gpus, 0)
