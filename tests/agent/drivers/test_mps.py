"""Under MPS, the driver credits the clients' work to the server, and exclusive mode binds only the server."""

import shutil

import pytest

from gpuroom_core.placement.claims import parse_request
from gpuroom_core.placement.decision import decide
from gpuroom_core.placement.room import node_capacity
from gpuroom_core.units import GIB, MIB
from gpuroom_core.wire import report
from gpuroom_core.wire.api import ClaimRequest
from gpuroom_core.wire.report import Device, Identity, Process, Reading
from support.fakenvml import Gpu, Proc
from support.programs import eventually

EXCLUSIVE_PROCESS = 3


@pytest.fixture
def mps_server(lab):
    program = shutil.copy(shutil.which("sleep"), lab.folder / "nvidia-cuda-mps-server")
    return Proc(lab.spawn(program, "600").pid, 30)


def idle_seconds(server):
    return {process["pid"]: process["idle_seconds"] for gpu in server.gpus() for process in gpu["processes"]}


@pytest.mark.parametrize("kinds", ["M", "MC"])
def test_a_client_is_idle_only_if_the_whole_gpu_is(lab, mps_server, kinds):
    working, beside_it, alone = (lab.job().pid for _ in range(3))
    busy_clients = [Proc(working, 20000, sm=90, kinds=kinds), Proc(beside_it, 2000, kinds=kinds)]
    lab.driver.set(
        [
            Gpu(40960, busy_clients, util=90, mps_server=mps_server),
            Gpu(40960, [Proc(alone, 20000, kinds=kinds)], mps_server=mps_server),
        ]
    )
    server = lab.server("up")

    idle = eventually(lambda: (found := idle_seconds(server)).get(alone) and found)
    assert (idle[working], idle[beside_it], idle[mps_server.pid]) == (None, None, None)


def test_clients_that_the_driver_lists_as_ordinary_processes_are_not_called_idle(lab, mps_server):
    client, other = lab.job().pid, lab.job().pid
    busy_server = Proc(mps_server.pid, 30, sm=90)
    lab.driver.set([Gpu(40960, [busy_server, Proc(client, 20000)], util=90), Gpu(40960, [Proc(other, 2000)])])
    server = lab.server("up")
    assert eventually(lambda: (found := idle_seconds(server)).get(other) and found)[client] is None


@pytest.mark.parametrize("with_server", [True, False])
def test_a_gpu_with_only_the_mps_server_is_free(lab, mps_server, with_server):
    lab.driver.set([Gpu(40960, mps_server=mps_server, compute_mode=EXCLUSIVE_PROCESS)])
    if with_server:
        lab.server("up").gpus(1)
    assert lab.run("pick", "--exclusive", "--no-claim").stdout == "0\n"
    assert [lab.run("pick", "--mem", "15G").stdout for _ in range(3)] == ["0\n", "0\n", "-1\n"]


@pytest.mark.parametrize(
    ("served", "server_user", "fits"), [("ann", "ann", True), ("bob", "bob", False), ("bob", "root", True)]
)
def test_mps_serves_one_user_at_a_time_unless_root_runs_it_for_all(served, server_user, fits):
    processes = [
        Process("server", Identity(1, server_user), 60, 30 * MIB, mps_server=True),
        Process("client", Identity(2, served), 60, GIB),
    ]
    gpu = report.Gpu(Device("GPU-0", 0, total_bytes=40 * GIB), used_bytes=GIB + 30 * MIB, processes=processes)
    decision = decide(parse_request(ClaimRequest("1G", user="ann")), [node_capacity("node", Reading([gpu]), [], {})])
    assert (decision.refusal, "one user at a time" in decision.reasons[1]) == (None if fits else "no_room", not fits)


def test_an_mps_server_that_holds_its_clients_memory_counts_as_a_job(lab, mps_server):
    lab.driver.set([Gpu(16384, [Proc(mps_server.pid, 6000)])])
    assert (lab.run("pick", "--exclusive").returncode, lab.run("pick", "--mem", "4G").returncode) == (4, 0)


def test_memory_that_is_listed_for_both_the_server_and_a_client_counts_once(lab, mps_server):
    procs = [Proc(mps_server.pid, 10030), Proc(lab.job().pid, 10000, kinds="M")]
    lab.driver.set([Gpu(24576, procs, reported_used_mib=10030)])
    assert lab.server("up").gpus(1)[0]["room_bytes"] > 13 * GIB
