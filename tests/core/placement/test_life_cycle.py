"""A node's state can change between the decision and the lock, when another replica stores a report."""

import pytest

from gpuroom_core.errors import NoRoom
from gpuroom_core.placement import life_cycle
from gpuroom_core.placement.room import node_capacity
from gpuroom_core.units import GIB, Size
from gpuroom_core.wire.claim import Claim, PlacementRequest
from gpuroom_core.wire.report import Device, Gpu, Reading

CLAIM = Claim("id", PlacementRequest(Size(10 * GIB)), "trainer", 0, 0, 60)


def node(*used_gib):
    gpus = [Gpu(Device(f"GPU-{i}", i, "A100", 40 * GIB), used_bytes=gib * GIB) for i, gib in enumerate(used_gib)]
    return node_capacity("node", Reading(gpus), [], {})


class ChangingStore:
    def __init__(self, when_read, when_locked):
        self._when_read, self._when_locked, self.saved = when_read, when_locked, []

    def nodes(self, name):
        return [self._when_read]

    def lock_node(self, name):
        return self._when_locked

    def waiting_ahead(self, node):
        return []

    def save(self, claim):
        self.saved.append(claim)
        return self._when_locked


def test_the_reasons_name_the_gpu_that_is_granted():
    grant = life_cycle.place(ChangingStore(node(20, 0), node(20, 39)), CLAIM, 0, may_wait=False)
    assert (grant.cuda_visible_devices, grant.reasons[0]) == ("0", "Chose node GPU 0 for 10.0 GiB on 1 GPU.")


def test_room_that_has_gone_is_refused_or_waited_for():
    store = ChangingStore(node(0), node(39))
    with pytest.raises(NoRoom, match="No room"):
        life_cycle.place(store, CLAIM, 0, may_wait=False)
    assert store.saved == []

    assert life_cycle.place(store, CLAIM, 0, may_wait=True).state == "waiting"
    assert [claim.waiting for claim in store.saved] == [True]
