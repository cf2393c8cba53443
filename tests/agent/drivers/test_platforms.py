"""Drivers and GPUs that answer differently from an ordinary card on Linux."""

import psutil
import pytest

from gpuroom_core.units import GIB, MIB
from support.fakenvml import NOT_SUPPORTED, UNKNOWN, Fault, Gpu, Proc
from support.programs import eventually


@pytest.mark.parametrize("name", ["NVIDIA GB10", "Orin (nvgpu)", "NVIDIA Thor", "NVIDIA Jetson AGX Orin"])
def test_a_gpu_that_shares_the_hosts_ram_shows_the_hosts_figures_and_takes_a_job(lab, name):
    lab.driver.set([Gpu(8192, name=name)], [Fault(NOT_SUPPORTED, "nvmlDeviceGetMemoryInfo")])
    assert lab.run("run", "--mem", "100M", "--", "true").returncode == 0
    (gpu,) = lab.server("up").gpus(1)
    assert (gpu["healthy"], gpu["unified_memory"], gpu["total_bytes"]) == (True, True, psutil.virtual_memory().total)
    assert lab.run("pick", "--exclusive", "--mem", "100M").stdout == "0\n"


def test_a_card_that_only_refuses_the_memory_calls_is_not_given_the_hosts_figures(lab):
    lab.driver.set([Gpu(8192)], [Fault(NOT_SUPPORTED, "nvmlDeviceGetMemoryInfo")])
    assert "its memory is unknown" in lab.run("pick").stderr


def test_the_older_memory_call_is_used_where_the_newer_one_answers_unknown_error(lab):
    lab.driver.set([Gpu(8192, unlisted_mib=500, reserved_mib=100)], [Fault(UNKNOWN, "nvmlDeviceGetMemoryInfo_v2")])
    (gpu,) = lab.server("up").gpus(1)
    assert (gpu["healthy"], gpu["used_bytes"], gpu["reserved_bytes"]) == (True, 600 * MIB, None)


@pytest.mark.parametrize(
    ("gpu", "is_free"),
    [
        (Gpu(97871, unlisted_mib=30000, name="NVIDIA GH200 480GB"), True),
        (Gpu(97871, unlisted_mib=30000, name="A later model", is_numa_node=True), True),
        (Gpu(97871, unlisted_mib=30000, name="NVIDIA GH200 480GB", util=90), False),
        (Gpu(97871, unlisted_mib=30000, name="NVIDIA H200"), False),
    ],
)
def test_pages_that_the_system_keeps_on_a_gpu_are_no_job_and_are_no_room(lab, gpu, is_free):
    lab.driver.set([gpu])
    assert (lab.run("pick", "--exclusive", "--no-claim").returncode == 0) == is_free
    assert lab.run("pick", "--mem", "80G").returncode == 4


@pytest.mark.parametrize("junk", [{"sm": 90, "sample_ahead_s": 10**7}, {"sm": 4000}])
def test_a_junk_utilisation_sample_is_ignored(lab, junk):
    working, resting = lab.job().pid, lab.job().pid
    lab.driver.set([Gpu(8192, [Proc(working, 1000, sm=90), Proc(resting, 1000, **junk)], util=90)])
    server = lab.server("up")

    def idle_seconds():
        return [process["idle_seconds"] for process in sorted(server.gpus(1)[0]["processes"], key=lambda p: p["pid"])]

    assert eventually(lambda: (found := idle_seconds())[working < resting] and found)[working > resting] == 0


def test_samples_that_name_no_listed_process_make_no_process_idle(lab):
    """As when the lists have a container's PIDs, and the samples have the host's."""
    first, second, other = (lab.job().pid for _ in range(3))
    procs = [Proc(first, 1000), Proc(second, 1000), Proc(2**22, 0, sm=90, kinds="-")]
    lab.driver.set([Gpu(8192, procs, util=90), Gpu(8192, [Proc(other, 1000)])])
    server = lab.server("up")

    gpus = eventually(lambda: (found := server.gpus(2))[1]["processes"][0]["idle_seconds"] and found)
    assert [process["idle_seconds"] for process in gpus[0]["processes"]] == [None, None]


def test_more_processes_than_a_report_holds_give_no_false_endings_and_all_count(lab):
    pids = range(2**22 - 300, 2**22)

    def show(turn, pids):
        procs = [Proc(pid, 200 + (pid + turn) % 5 + 10 * turn) for pid in pids]
        lab.driver.set([Gpu(81920, procs)])
        return sum(proc.mib for proc in procs) * MIB

    show(0, pids)
    server = lab.server("up")
    for turn in (1, 2):
        used_bytes = show(turn, pids)
        (gpu,) = server.wait_for("used_bytes", [used_bytes])
    assert server.get("processes?state=ended")["processes"] == []
    assert len(gpu["processes"]) == 256
    assert gpu["room_bytes"] < 80 * GIB - used_bytes
    show(2, pids[1:])
    assert [each["pid"] for each in eventually(lambda: server.get("processes?state=ended")["processes"])] == [pids[0]]
