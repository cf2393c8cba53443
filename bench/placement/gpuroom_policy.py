"""`gpuroom run --wait` as a policy: the real tracker sees the GPUs, and the real life cycle of claims decides."""

from itertools import takewhile

from policies import most_free_now
from workload import GPU_MIB, GPUS, GPUS_PER_NODE

from gpuroom_agent.sources.simulation.node import SimulatedNode
from gpuroom_agent.sources.simulation.source import SimulatedGpu, SimulatedProcess
from gpuroom_core.placement import life_cycle
from gpuroom_core.placement.choice import choose
from gpuroom_core.placement.claims import RUN_TTL_S
from gpuroom_core.placement.queue import Queue
from gpuroom_core.placement.reservation import max_reserving_claims
from gpuroom_core.placement.room import node_capacity
from gpuroom_core.units import MIB, Size
from gpuroom_core.wire.claim import Claim, PlacementRequest
from gpuroom_core.wire.report import Identity


class Gpuroom:
    """`run` waits only for the node that it was started on, so each node has its own queue."""

    def __init__(self):
        self._nodes = None

    def __call__(self, waiting, gpus, now):
        self._nodes = self._nodes or {first: _Node(first, gpus) for first in range(0, GPUS, GPUS_PER_NODE)}
        yield from most_free_now([task for task in waiting if not task.claims], gpus, now)
        for first, node in self._nodes.items():
            yield from node.serve([task for task in waiting if task.claims and task.first_gpu == first], now)


def _claim_id(task):
    """A retry is a new request."""
    return f"{task.number}.{task.retries}"


class _Node:
    """One node with its agent, and the ClaimStore for its claims."""

    def __init__(self, first, gpus):
        self._first, self._gpus = first, gpus[first : first + GPUS_PER_NODE]
        simulated_gpus = [SimulatedGpu("simulated", GPU_MIB, _script(tasks)) for tasks in self._gpus]
        self._agent = SimulatedNode(str(first), simulated_gpus, 0)
        self._held, self._waiting, self._asking = {}, {}, None
        self._reading = self._capacity = None

    def serve(self, tasks, now):
        """The agent reports, and then each waiting job asks once."""
        self._agent.sample(now)
        self._reading, self._capacity = self._agent.report(now).reading, None
        self._held = {_claim_id(t): self._held[_claim_id(t)] for running in self._gpus for t in running if t.claims}
        left = None
        for task in tasks:
            self._asking = _claim_id(task)
            claim = self._waiting.get(self._asking) or self._new_claim(task, now)
            if left and claim.id in self._waiting and not claim.reserved and not choose(claim.request, left):
                continue
            grant = life_cycle.place(self, claim, now, may_wait=True)
            if grant.is_held:
                yield task, self._first + grant.gpus[0].index
            left = self._left_behind(claim)

    def _left_behind(self, claim):
        """The room for the next claims, if they can reserve nothing. Otherwise None.

        A renewal changes nothing for such a claim unless it fits into this room, so `serve` saves that work.
        """
        ahead = [*self.waiting_ahead(None), *filter(None, [self._waiting.get(claim.id)])]
        node = self.lock_node(None)
        queue = Queue([node], ahead, whole_cluster=False)
        return queue.left_on(node) if len(queue.reserving) >= max_reserving_claims(GPUS_PER_NODE) else None

    def _new_claim(self, task, now):
        size, policy = (None, "exclusive") if task.asked_mib == GPU_MIB else (Size(task.asked_mib * MIB), "spread")
        return Claim(
            _claim_id(task), PlacementRequest(size, node=self._agent.name, policy=policy), "user", now, now, RUN_TTL_S
        )

    def nodes(self, name):
        return [self.lock_node(name)]

    def lock_node(self, name):
        self._capacity = self._capacity or node_capacity(self._agent.name, self._reading, list(self._held.values()), {})
        return self._capacity

    def waiting_ahead(self, node):
        return list(takewhile(lambda claim: claim.id != self._asking, self._waiting.values()))

    def save(self, claim):
        if claim.waiting:
            self._waiting[claim.id] = claim
            return None
        self._waiting.pop(claim.id, None)
        self._held[claim.id], self._capacity = claim, None
        return self.lock_node(claim.node)


def _script(tasks):
    def process(task):
        pid = task.number + 100_000 * task.retries
        return SimulatedProcess(
            Identity(pid, "user" if task.claims else "outsider", claim_id=_claim_id(task)), task.used_mib
        )

    return lambda _: [process(task) for task in tasks if task.used_mib]
