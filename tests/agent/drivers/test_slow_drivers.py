"""A slow driver is waited for, and is not called dead. `test_supervisor.py` has the longer timelines."""

import pytest

from gpuroom_core.units import MIB
from support.fakenvml import HANG, Delay, Fault, Gpu, Proc
from support.programs import eventually

SLOW_STARTS = {
    "nvmlInit": [Delay(9_000_000, "nvmlInit", first_only=True)],
    "each first handle": [Delay(3_000_000, "nvmlDeviceGetHandleByIndex", first_only=True)],
    "one first handle": [Delay(3_500_000, "nvmlDeviceGetHandleByIndex", gpu=2, first_only=True)],
}


def problems(server):
    return " ".join(problem for node in server.get("nodes")["nodes"] for problem in node["problems"])


@pytest.mark.parametrize("delays", SLOW_STARTS.values(), ids=SLOW_STARTS)
def test_the_agent_and_the_commands_wait_for_a_slow_start_and_say_so(lab, webhook, delays):
    lab.driver.delays, lab.driver.persistence_mode = delays, False
    lab.driver.set([Gpu(8192, unlisted_mib=2000), Gpu(8192, unlisted_mib=2000), Gpu(8192)])
    alone = [lab.start(*words) for words in (["status"], ["doctor"], ["pick", "--no-claim", "--exclusive"])]
    server = lab.server("up", "--webhook", webhook.url)

    assert "persistence mode" in eventually(lambda: problems(server))
    server.wait_for("used_bytes", [2000 * MIB, 2000 * MIB, 0])
    assert (problems(server), webhook.bodies) == ("", [])
    assert [command.wait(60) for command in alone[::2]] == [0, 0]
    alone[1].wait(60)
    status, doctor, pick = (command.log.read_text() for command in alone)
    assert all("persistence mode" in text and "reboot" not in text for text in (status, doctor, pick))
    assert "with 3 GPUs" in doctor
    assert pick.endswith("\n2\n")


def test_slow_process_lists_slow_the_sampling_and_raise_no_alert(lab, webhook):
    first, second = lab.job().pid, lab.job().pid
    lab.driver.set([Gpu(8192, [Proc(first, 1000)])] * 2)
    server = lab.server("up", "--webhook", webhook.url)
    server.gpus(2)
    lab.driver.delays = [Delay(1_200_000, f"nvmlDeviceGet{kind}Running") for kind in ("Compute", "Graphics", "MPS")]
    lab.driver.set([Gpu(8192, [Proc(first, 1000), Proc(second, 2000)])] * 2)

    def both_are_listed():
        gpus = server.gpus()
        assert [gpu["healthy"] and gpu["used_bytes"] is not None for gpu in gpus] == [True, True]
        return [len(gpu["processes"]) for gpu in gpus] == [2, 2]

    eventually(both_are_listed, 60)
    assert "driver is slow" in eventually(lambda: problems(server))
    assert webhook.bodies == []


def test_slow_memory_calls_are_made_less_often_and_that_is_reported(lab):
    lab.driver.delays = [Delay(100_000, "nvmlDeviceGetMemoryInfo")]
    lab.driver.set([Gpu(8192)] * 2)
    server = lab.server("up")
    assert eventually(lambda: "memory is read only every" in problems(server))


def test_a_gpu_that_hangs_on_a_node_that_starts_slowly_is_the_only_one_named(lab, webhook):
    lab.driver.delays = [Delay(4_000_000, "nvmlInit", first_only=True)]
    lab.driver.set([Gpu(8192)] * 2)
    server = lab.server("up", "--webhook", webhook.url)
    server.gpus(2)
    lab.driver.set([Gpu(8192, unlisted_mib=500)] * 2, [Fault(HANG, gpu=0)])

    server.wait_for("used_bytes", [None, 500 * MIB])
    assert [alert["labels"]["gpu"] for alert in eventually(webhook.alerts)] == ["0"]
