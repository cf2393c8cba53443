"""Which GPUs `--model` means."""

import pytest

from gpuroom_core.placement.decision import decide, other_nodes_with_room
from gpuroom_core.placement.queue import Queue
from gpuroom_core.placement.room import node_capacity
from gpuroom_core.units import GIB, Size
from gpuroom_core.wire.claim import Claim, PlacementRequest
from gpuroom_core.wire.report import Device, Gpu, Reading

PLAIN, TI = "NVIDIA GeForce RTX 3080", "NVIDIA GeForce RTX 3080 Ti"


def node(name, *models, used_gib=0):
    devices = [Device(f"GPU-{name}{index}", index, model, 12 * GIB) for index, model in enumerate(models)]
    return node_capacity(name, Reading([Gpu(each, used_bytes=used_gib * GIB) for each in devices]), [], {})


def request_for(model, **more):
    return PlacementRequest(Size(4 * GIB), model=model, **more)


def chosen(request, *nodes):
    decision = decide(request, nodes)
    return decision.refusal or [capacity.gpu.device.name for capacity in decision.gpus]


@pytest.mark.parametrize("model", ["RTX 3080", "rtx3080", "3080", PLAIN])
def test_an_exact_name_wins_over_a_longer_one(model):
    assert chosen(request_for(model), node("a", PLAIN, TI)) == [PLAIN]
    assert chosen(request_for(model), node("a", PLAIN, used_gib=4), node("b", TI)) == [PLAIN]
    assert chosen(request_for(model, count=2), node("a", PLAIN, TI)) == "never_fits"


def test_a_part_of_a_name_matches_where_no_gpu_has_exactly_that_name():
    sxm, pcie = "NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe"

    for model in ("a100", "80GB"):
        assert chosen(request_for(model, count=2), node("a", sxm, pcie)) == [sxm, pcie]
    assert chosen(request_for("RTX 3080"), node("b", TI)) == [TI]
    assert chosen(request_for("3080 ti"), node("a", TI, PLAIN)) == [TI]
    assert chosen(request_for("RTX 3080", uuids=frozenset(["GPU-a1"])), node("a", PLAIN, TI)) == [TI]


def test_a_gpu_that_is_split_does_not_win_over_its_instances():
    parent = Device("GPU-0", 0, "NVIDIA A30", 24 * GIB, partitioned=True)
    instance = Device("MIG-0", 0, "NVIDIA A30 MIG 2g.12gb", 12 * GIB, mig_index=0)
    split = node_capacity("a", Reading([Gpu(parent, used_bytes=0), Gpu(instance, used_bytes=0)]), [], {})

    assert chosen(request_for("A30"), split) == [instance.name]


def test_a_request_that_waits_for_the_exact_model_is_not_sent_to_the_longer_one_and_holds_nothing_back_there():
    full, other = node("a", PLAIN, used_gib=11), node("b", TI)
    waiting = Claim("c", request_for("RTX 3080"), "trainer", 0, 60, 60)

    assert chosen(waiting.request, full, other) == "no_room"
    assert Queue([full, other], [waiting], whole_cluster=True).claims_on(other) == []
    assert other_nodes_with_room(request_for("RTX 3080", node="a"), [full, other], [], 5) == []
