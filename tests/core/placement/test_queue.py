"""Stories of waiting claims, told through `life_cycle` on a store in memory."""

from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuroom_core.errors import NoRoom
from gpuroom_core.placement import life_cycle
from gpuroom_core.placement.queue import Queue
from gpuroom_core.placement.reservation import PATIENCE_S
from gpuroom_core.placement.room import node_capacity
from gpuroom_core.units import DAY_S, GIB, HOUR_S, MINUTE_S, Size
from gpuroom_core.wire.claim import Claim, PlacementRequest
from gpuroom_core.wire.report import Device, Gpu, Identity, Process, Reading, Vitals


class Cluster:
    """A ClaimStore with a clock. Its nodes are called "a", "b" and so on, and their GPUs "a0", "a1" and so on."""

    def __init__(self, gpus=1, *, nodes="a", total_gib=80):
        self.now, self.claims, self.drains = 1.0, {}, {}
        self.gpus = {
            f"{name}{index}": Gpu(Device(f"{name}{index}", index, "A100", total_gib * GIB), used_bytes=0, processes=[])
            for name in nodes
            for index in range(gpus)
        }
        self._names, self._ids, self._asking = nodes, count(), None

    def nodes(self, name):
        return [self.lock_node(each) for each in name or self._names]

    def lock_node(self, name):
        reading = Reading([gpu for uuid, gpu in self.gpus.items() if uuid.startswith(name)])
        return node_capacity(name, reading, list(self.claims.values()), self.drains)

    def waiting_ahead(self, node):
        ahead = [claim for claim in self.waiting() if self._asking is None or int(claim.id) < int(self._asking)]
        return [claim for claim in ahead if node is None or claim.request.node in (None, node)]

    def save(self, claim):
        self.claims[claim.id] = claim
        return claim.node and self.lock_node(claim.node)

    def waiting(self):
        return [claim for claim in self.claims.values() if claim.waiting]

    def ask(self, gib=None, *, user="bob", wait=False, on=None, **more):
        """Returns the claim's id. `on` is the UUID of the only GPU that it may use."""
        request = PlacementRequest(gib and Size(gib * GIB), uuids=on and frozenset([on]), **more)
        self._asking = None
        claim = Claim(str(next(self._ids)), request, user, self.now, self.now, 30)
        return life_cycle.place(self, claim, self.now, may_wait=wait).id

    def wait_for(self, gib=None, **more):
        claim_id = self.ask(gib, user="alice", wait=True, **more)
        assert self.claims[claim_id].waiting
        return claim_id

    def try_ask(self, gib=None, **more):
        try:
            return self.ask(gib, **more)
        except NoRoom:
            return None

    def refusal(self, gib=None, **more):
        with pytest.raises(NoRoom) as refused:
            self.ask(gib, **more)
        return refused.value.reasons

    def starts(self, claim_id):
        self._asking = claim_id
        return life_cycle.renew(self, self.claims[claim_id], self.now).is_held

    def end(self, *claim_ids):
        for claim_id in claim_ids:
            del self.claims[claim_id]

    def show_process(self, uuid, gib, claim_id=None, user="bob"):
        identity = Identity(4242, user, name="train.py", claim_id=claim_id)
        self.gpus[uuid].processes.append(Process("p", identity, 60, gib * GIB, gib * GIB, gib * GIB))
        self.gpus[uuid].used_bytes += gib * GIB

    def held_back_gib(self, name="a"):
        node = self.lock_node(name)
        queue = Queue([node], self.waiting(), whole_cluster=False)
        return {
            gpu.gpu.device.uuid: [(share.claim.id, round(share.held_bytes / GIB, 1)) for share in shares]
            for gpu in node.gpus
            if (shares := queue.held_back_on(node, gpu))
        }


def test_a_waiter_reserves_the_gpu_that_needs_the_fewest_endings_and_then_wastes_the_least():
    cluster = Cluster(3)
    for gib, uuid in ((30, "a0"), (70, "a1"), (26, "a2"), (26, "a2"), (26, "a2")):
        cluster.ask(gib, on=uuid)
    assert cluster.claims[cluster.wait_for(60)].reserved == ("a1",)
    assert list(cluster.claims[cluster.ask(45)].held_bytes) == ["a0"]


def test_a_waiter_for_a_part_of_eight_gpus_leaves_the_rest_of_each():
    cluster = Cluster(8, total_gib=24)
    running = cluster.ask(10)
    waiter = cluster.wait_for(20, count=8)
    assert cluster.held_back_gib() == {f"a{index}": [(waiter, 20 if index < 7 else 10)] for index in range(8)}

    assert sum(cluster.try_ask(1) is not None for _ in range(30)) == 8 * 3
    cluster.end(running)
    assert cluster.starts(waiter)


def test_later_jobs_together_leave_the_waiters_share_free():
    cluster = Cluster()
    running, waiter = cluster.ask(20), cluster.wait_for(70)
    first, _ = cluster.ask(1), cluster.ask(8)
    assert not cluster.try_ask(1)
    cluster.end(first)
    assert cluster.try_ask(1)
    cluster.end(running)
    assert cluster.starts(waiter)


def test_a_later_job_does_not_make_the_waiter_depend_on_a_small_job_that_may_stay():
    cluster = Cluster()
    large, _ = cluster.ask(50), cluster.ask(5)
    waiter = cluster.wait_for(70)
    assert not cluster.try_ask(5)
    assert cluster.try_ask(4)
    cluster.end(large)
    assert cluster.starts(waiter)


def test_room_is_usable_if_the_waiter_would_not_need_it_whichever_job_ends_first():
    cluster = Cluster()
    cluster.ask(40), cluster.ask(30), cluster.wait_for(20)
    assert cluster.held_back_gib() == {}
    assert cluster.try_ask(9)


def test_later_jobs_still_count_after_their_claims_have_expired():
    cluster = Cluster()
    cluster.ask(20), cluster.wait_for(70)
    cluster.show_process("a0", 6, user="carol")
    assert not cluster.try_ask(4)
    assert cluster.try_ask(3)


def test_a_later_job_without_a_size_gets_only_the_room_that_is_left():
    cluster = Cluster(2)
    running, waiter = cluster.ask(70), cluster.wait_for(20, count=2)
    assert not cluster.try_ask(policy="exclusive")
    assert round(cluster.claims[cluster.ask()].held_bytes["a0"] / GIB) == 59
    cluster.end(running)
    assert cluster.starts(waiter)


def test_a_gpu_that_takes_only_one_process_is_kept_whole():
    cluster = Cluster(2)
    for gpu in cluster.gpus.values():
        gpu.vitals = Vitals(compute_mode="exclusive_process")
    cluster.ask(1), cluster.wait_for(1, count=2)
    assert not cluster.try_ask(1)


def test_a_waiter_keeps_its_gpu_when_another_comes_closer_to_fitting():
    cluster = Cluster(2)
    cluster.ask(30, on="a0"), cluster.ask(20, on="a1")
    ending, waiter = cluster.ask(40, on="a1"), cluster.wait_for(70)
    cluster.end(ending)
    assert not cluster.starts(waiter)
    assert cluster.claims[waiter].reserved == ("a0",)


def test_nothing_is_held_back_on_gpus_that_cannot_serve_the_waiter():
    cluster = Cluster(3)
    cluster.gpus["a2"].vitals = Vitals(compute_mode="prohibited")
    cluster.ask(30, on="a0")
    waiter = cluster.wait_for(70, count=2)
    assert cluster.held_back_gib().keys() == {"a0", "a1"}
    cluster.drains["a0"] = "new fan"
    assert not cluster.starts(waiter)
    assert cluster.held_back_gib() == {}


def test_a_refusal_names_the_waiter_and_the_job_that_it_waits_for():
    cluster = Cluster(2)
    running = cluster.ask(20, on="a1")
    cluster.wait_for(70, count=2)
    kept = (
        "a GPU 0: 79.2 GiB of room, but 70.0 GiB is held back for an earlier request by alice (70.0 GiB on 2 GPUs), "
        "which"
    )
    assert cluster.refusal(10)[:2] == [
        "No room for 10.0 GiB on 1 GPU now, with 1 earlier request waiting.",
        f"{kept} waits for the job of bob with the claim {running} on GPU 1.",
    ]
    cluster.show_process("a1", 18, running)
    assert cluster.refusal(10)[1] == f"{kept} waits for train.py (PID 4242, user bob) on GPU 1."
    cluster.end(running)
    cluster.gpus["a1"].processes, cluster.gpus["a1"].used_bytes = [], 0
    assert cluster.refusal(10)[1] == f"{kept} is about to start."


def test_a_waiter_for_whole_gpus_lends_the_idle_ones_while_a_long_job_runs():
    cluster = Cluster(8)
    long_job, waiter = cluster.ask(10), cluster.wait_for(count=8, policy="exclusive")
    assert not cluster.try_ask(1)
    for cluster.now in (1 + PATIENCE_S, DAY_S, 7 * DAY_S):
        assert not cluster.starts(waiter)
        assert cluster.held_back_gib().keys() == {"a7"}
        cluster.end(cluster.ask(count=7, policy="exclusive"))

    borrower = cluster.ask(1)
    cluster.end(long_job)
    assert not cluster.starts(waiter)
    assert not cluster.try_ask(1)
    cluster.end(borrower)
    assert cluster.starts(waiter)


def test_a_waiter_for_whole_gpus_waits_for_a_borrower_as_long_as_it_had_waited_before():
    cluster = Cluster(2)
    first, waiter = cluster.ask(10), cluster.wait_for(count=2, policy="exclusive")
    cluster.now += 2 * HOUR_S
    assert not cluster.starts(waiter)
    cluster.ask(10)
    cluster.end(first)
    for pause_s, kept in ((2 * HOUR_S - 1, {"a0", "a1"}), (1, {"a0"})):
        cluster.now += pause_s
        assert not cluster.starts(waiter)
        assert cluster.held_back_gib().keys() == kept


@pytest.mark.parametrize("names_a_node", [False, True])
def test_a_waiter_for_any_node_takes_room_on_one_node_although_three_could_serve_it(names_a_node):
    cluster = Cluster(nodes="abc", total_gib=24)
    running = [cluster.ask(20) for _ in "abc"]
    waiter = cluster.wait_for(20)
    cluster.end(*running)
    assert sum(bool(cluster.held_back_gib(name)) for name in "abc") == 1
    assert sum(cluster.try_ask(20, node=name if names_a_node else None) is not None for name in "abc") == 2
    assert cluster.starts(waiter)


def test_waiters_for_any_node_keep_their_order_and_each_takes_one_node():
    cluster = Cluster(nodes="abcde", total_gib=24)
    running = [cluster.ask(20) for _ in "abcde"]
    waiters = [cluster.wait_for(20) for _ in range(4)]
    assert [bool(claim.reserved) for claim in cluster.waiting()] == [True, True, False, False]
    cluster.end(*running)
    assert cluster.try_ask(20)
    assert not cluster.try_ask(20)
    assert all(cluster.starts(waiter) for waiter in reversed(waiters))


STEP_S, MAX_JOB_STEPS = 20 * MINUTE_S, 4
REQUESTS = st.fixed_dictionaries(
    {
        "gib": st.sampled_from([None, 1, 4, 9, 15, 20, 35, 50, 70]),
        "count": st.sampled_from([1, 1, 2, 3]),
        "policy": st.sampled_from(["spread", "spread", "pack", "exclusive"]),
        "node": st.sampled_from([None, "a", "b"]),
    }
)
JOBS = st.tuples(REQUESTS, st.integers(1, MAX_JOB_STEPS))


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    st.lists(JOBS, min_size=6, max_size=16), st.lists(st.lists(JOBS, min_size=1, max_size=4), min_size=1, max_size=4)
)
def test_an_endless_stream_of_jobs_starves_no_waiter_and_overbooks_no_gpu(first_jobs, stream):
    cluster, run_s = Cluster(3, nodes="ab"), {}
    for request, steps in first_jobs:
        run_s[cluster.ask(wait=True, **request)] = steps * STEP_S
    deadlines = {}

    def ends_at(claim):
        return claim.granted_at + run_s[claim.id]

    def deadline_of(head):
        if head.request.policy == "exclusive" and head.request.count > 1:
            # A job that starts after the claim has waited for the longest run time never becomes overdue.
            return max(cluster.now, head.created_at + 2 * MAX_JOB_STEPS * STEP_S) + MAX_JOB_STEPS * STEP_S
        return max(ends_at(claim) for claim in cluster.claims.values() if claim.held_bytes.keys() & head.reserved)

    for step in count():
        cluster.end(*[c.id for c in cluster.claims.values() if not c.waiting and ends_at(c) <= cluster.now])
        # The stream asks before the waiters do, and the newest waiter asks first. That is the worst order for them.
        for request, steps in stream[step % len(stream)]:
            run_s[cluster.try_ask(**request)] = steps * STEP_S
        for claim in [*reversed(cluster.waiting()), *cluster.waiting()]:
            if cluster.claims[claim.id].waiting:
                cluster.starts(claim.id)

        for uuid in cluster.gpus:
            sharing = [claim for claim in cluster.claims.values() if uuid in claim.held_bytes]
            assert sum(claim.held_bytes[uuid] for claim in sharing) <= 80 * GIB
            assert len(sharing) <= 1 or all(claim.request.policy != "exclusive" for claim in sharing)
        for claim in cluster.waiting():
            assert len({uuid[0] for uuid in claim.reserved}) <= 1
        if not cluster.waiting():
            break
        head = cluster.waiting()[0]
        assert cluster.now < deadlines.setdefault(head.id, deadline_of(head))
        cluster.now += STEP_S
