"""How the processes of a job divide its limit."""

from itertools import count

import pytest

from gpuroom_core.units import GIB
from gpuroom_probe.shares import Share, own_part_bytes

PIDS = count()


def process(held_gib, is_peer):
    return Share(str(next(PIDS)), {gpu: int(gib * GIB) for gpu, gib in held_gib.items()}, is_peer, knows_us=True)


def peer(**held_gib):
    return process(held_gib, True)


def other(**held_gib):
    return process(held_gib, False)


@pytest.mark.parametrize(
    ("own", "others", "gpus", "part"),
    [
        pytest.param(0, [], 1, 120, id="alone"),
        pytest.param(0, [other(a=30), other()], 1, 90, id="a parent counts with what it holds"),
        pytest.param(0, [peer(), peer()], 1, 40, id="workers that have not yet allocated"),
        pytest.param(10, [peer(a=35), peer(a=5), other(a=15)], 1, 35, id="workers under a parent"),
        pytest.param(0, [peer(a=80), peer()], 1, 20, id="an earlier worker has more than its part"),
        pytest.param(80, [peer(), peer()], 1, 80, id="that worker keeps it"),
        pytest.param(0, [peer(), peer(), peer()], 4, 120, id="ranks that will each have a GPU"),
        pytest.param(10, [peer(b=10), peer(b=10), peer(b=10)], 2, 120, id="ranks on another GPU"),
        pytest.param(10, [peer(a=0.5, b=10), peer(a=0.5)], 3, 119, id="ranks that have opened this GPU by accident"),
        pytest.param(0, [peer(), peer(), peer()], 2, 60, id="two ranks for each GPU"),
        pytest.param(10, [peer(a=10), peer(a=10)], 4, 40, id="ranks that all use one GPU"),
    ],
)
def test_the_part_of_one_process(own, others, gpus, part):
    assert own_part_bytes("a", 120 * GIB, own * GIB, others, gpus) == part * GIB
