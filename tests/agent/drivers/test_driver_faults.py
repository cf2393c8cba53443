"""Driver faults that have broken other GPU tools, and similar faults."""

import contextlib

import psutil
import pytest

from gpuroom_agent.sampler.supervisor import MAX_CHILDREN
from gpuroom_core.units import GIB, MIB
from support.fakenvml import (
    CRASH,
    DRIVER_NOT_LOADED,
    FUNCTION_NOT_FOUND,
    GPU_IS_LOST,
    HANG,
    NO_PERMISSION,
    NOT_SUPPORTED,
    UNKNOWN,
    VERSION_MISMATCH,
    Fault,
    Gpu,
    Proc,
)
from support.programs import eventually


def samplers(server):
    running = []
    for child in psutil.Process(server.process.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):  # The agent may have reaped it since it was listed.
            if child.status() != psutil.STATUS_ZOMBIE and "sampler" in " ".join(child.cmdline()):
                running.append(child)
    return running


@pytest.mark.parametrize(
    ("code", "from_the_start", "cause"),
    [
        (UNKNOWN, False, "unknown error"),
        (GPU_IS_LOST, True, "lost"),
        (HANG, False, "does not answer"),
        (HANG, True, "does not answer"),
        (CRASH, False, "crashes"),
    ],
)
def test_one_gpu_fails_and_recovers_while_the_others_keep_reporting(lab, webhook, code, from_the_start, cause):
    fault = [Fault(code, gpu=2)]
    lab.driver.set([Gpu(24576)] * 4, fault if from_the_start else [])
    server = lab.server("up", "--webhook", webhook.url)
    server.gpus(4)
    lab.driver.set([Gpu(24576)] * 4, fault)

    gpus = server.wait_for("healthy", [True, True, False, True])
    assert (gpus[2]["used_bytes"], gpus[2]["uuid"]) == (None, None if from_the_start else lab.driver.uuid(2))
    assert cause in eventually(webhook.alerts)[0]["annotations"]["summary"]
    assert lab.run("pick", "-n", "4").returncode == 4
    lab.driver.set([Gpu(24576, unlisted_mib=500)] * 4, fault)
    server.wait_for("used_bytes", [500 * MIB, 500 * MIB, None, 500 * MIB])
    assert len(samplers(server)) <= 2

    lab.driver.set([Gpu(24576)] * 4)
    server.wait_for("used_bytes", [0] * 4)
    assert [alert["labels"]["gpu"] for alert in webhook.alerts() if alert["status"] == "firing"] == ["2"]
    assert eventually(lambda: len(samplers(server)) == 1)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fault(UNKNOWN), "driver unreachable"),
        (Fault(DRIVER_NOT_LOADED), "not loaded"),
        (Fault(HANG), "does not answer"),
        (Fault(CRASH), "crashes"),
    ],
)
def test_when_the_whole_driver_fails_no_job_ends_and_no_alert_resolves(lab, webhook, fault, cause):
    busy = [Gpu(10000, [Proc(lab.job().pid, 9900, sm=90)], util=90)]
    lab.driver.set(busy)
    server = lab.server("up", "--webhook", webhook.url)
    (process,) = server.gpus(1)[0]["processes"]
    lab.driver.set(busy, [fault])

    assert cause in server.wait_for("healthy", [False])[0]["unavailable"]
    assert "gpuroom_gpu_memory_used_bytes" not in server.get("/metrics")
    assert len(samplers(server)) <= MAX_CHILDREN
    lab.driver.set(busy)
    server.wait_for("used_bytes", [9900 * MIB])
    assert [(each["id"], each["ended_at"]) for each in server.get("processes")["processes"]] == [(process["id"], None)]
    assert eventually(lambda: webhook.story("near_oom")) == [("near_oom", "warning", "firing")]


def test_a_version_mismatch_is_reported_and_the_agent_recovers(lab):
    lab.driver.set([Gpu(8192)], [Fault(VERSION_MISMATCH, "nvmlInit")])
    without_server = lab.run("pick")
    assert (without_server.returncode, without_server.stdout, "mismatch" in without_server.stderr) == (1, "-1\n", True)
    server = lab.server("up")

    assert "mismatch" in eventually(lambda: server.get("alerts")["alerts"])[0]["summary"]
    doctor, pick = lab.run("doctor"), lab.run("pick")
    assert (doctor.returncode, "mismatch" in doctor.stdout, "reboot" in doctor.stdout) == (1, True, True)
    assert (pick.returncode, pick.stdout, "mismatch" in pick.stderr) == (4, "-1\n", True)
    lab.driver.set([Gpu(8192)])
    server.wait_for("healthy", [True])
    assert server.get("alerts")["alerts"] == []


def test_an_old_driver_is_read_through_its_older_calls(lab):
    job = lab.job()
    gpus = [Gpu(32510, [Proc(job.pid, 30022)], util=100, reserved_mib=300)]
    old = [Fault(FUNCTION_NOT_FOUND, "nvmlDeviceGetMemoryInfo_v2")]
    lab.driver.set(gpus, [*old, Fault(FUNCTION_NOT_FOUND, "nvmlDeviceGetComputeRunningProcesses_v3")])
    server = lab.server("up")
    (gpu,) = server.gpus(1)
    assert (gpu["processes"][0]["pid"], gpu["used_bytes"], gpu["reserved_bytes"]) == (job.pid, 30322 * MIB, None)

    lab.driver.set(gpus, [*old, Fault(FUNCTION_NOT_FOUND, "nvmlDeviceGetComputeRunningProcesses")])
    (gpu,) = server.wait_for("unlisted_bytes", [30322 * MIB])
    assert (gpu["healthy"], gpu["processes"], lab.run("pick", "--exclusive").returncode) == (True, [], 4)
    assert eventually(lambda: "no process lists" in lab.run("status").stdout)


def test_any_one_call_may_be_unsupported_or_forbidden(lab):
    calls = [
        "UUID",
        "Name",
        "PciInfo",
        "UtilizationRates",
        "Temperature",
        "PowerUsage",
        "ClockInfo",
        "ComputeMode",
        "TotalEccErrors",
        "MigMode",
        "P2PStatus",
        "GraphicsRunningProcesses",
        "MPSComputeRunningProcesses",
        "ComputeRunningProcesses",
        "ProcessUtilization",
    ]
    faults = [
        Fault(code, f"nvmlDeviceGet{call}", at)
        for at, (code, call) in enumerate((c, n) for c in (NOT_SUPPORTED, NO_PERMISSION) for n in calls)
    ]
    count = len(faults)
    faults += [Fault(NOT_SUPPORTED, "nvmlEventSetCreate"), Fault(NO_PERMISSION, "nvmlDeviceGetMemoryInfo", count)]
    lab.driver.set([Gpu(8192, [Proc(lab.job().pid, 1000)])] * (count + 1), faults)
    server = lab.server("up")

    *gpus, unreadable = server.gpus(count + 1)
    assert {(gpu["healthy"], gpu["used_bytes"]) for gpu in gpus} == {(True, 1000 * MIB)}
    assert (gpus[calls.index("Temperature")]["temperature_celsius"], gpus[0]["temperature_celsius"]) == (None, 35)
    assert (unreadable["used_bytes"], unreadable["unavailable"]) == (None, "its memory is unknown")
    assert any("no memory: no permission" in problem for problem in server.get("nodes")["nodes"][0]["problems"])


def test_a_pid_missing_from_proc_is_one_record_with_no_user(lab):
    missing_pid = 2**22  # Linux's PIDs stay below this, so no process or thread can take it while the test runs.
    lab.driver.set([Gpu(40960, [Proc(missing_pid, 33116, sm=100)], util=100)])
    server = lab.server("up")
    (first,) = server.gpus(1)[0]["processes"]
    lab.driver.set([Gpu(40960, [Proc(missing_pid, 33300, sm=100)], util=100)])
    server.wait_for("used_bytes", [33300 * MIB])

    assert (first["user"], first["used_bytes"]) == (None, 33116 * MIB)
    assert [process["id"] for process in server.get("processes")["processes"]] == [first["id"]]
    assert lab.run("pick", "--mem", "20G").returncode == 4


def test_the_metrics_of_ended_jobs_are_removed(lab):
    lab.driver.set([Gpu(24576)])
    server = lab.server("up")
    for _ in range(5):
        jobs = [lab.spawn("sleep", "600") for _ in range(10)]
        lab.driver.set([Gpu(24576, [Proc(job.pid, 2000) for job in jobs])])
        eventually(lambda jobs=jobs: all(f'pid="{job.pid}"' in server.get("/metrics") for job in jobs))
        lab.driver.set([Gpu(24576)])
        eventually(lambda: "pid=" not in server.get("/metrics"))
        # The list can be a tick ahead of the memory.
        assert server.wait_for("used_bytes", [0])[0]["room_bytes"] > 23 * GIB
    assert len(server.get("processes?state=ended")["processes"]) == 50


def test_only_a_fatal_xid_or_uncorrected_ecc_makes_a_gpu_unhealthy(lab):
    node = [Gpu(81559), Gpu(81559), Gpu(81559, uncorrected_ecc=2)]
    lab.driver.set(node)
    server = lab.server("up")
    server.gpus(3)
    lab.driver.set(node, xids=[(0, 31), (1, 79)])

    gpus = server.wait_for("healthy", [True, False, False])
    assert ("Xid 79" in gpus[1]["unavailable"], "ECC" in gpus[2]["unavailable"]) == (True, True)
    assert sorted(alert["gpu"] for alert in server.get("alerts")["alerts"]) == [1, 2]
    assert lab.run("pick").stdout == "0\n"


def test_impossible_values_from_the_driver_are_dropped(lab):
    job = lab.job()
    procs = [Proc(0, 100), Proc(4294967295, 100), Proc(job.pid, 100)]
    lab.driver.set([Gpu(8192, procs, util=999), Gpu(8192, reported_used_mib=2**30)])
    valid, invalid = lab.server("up").gpus(2)

    assert ([process["pid"] for process in valid["processes"]], valid["utilization_ratio"]) == ([job.pid], None)
    assert (invalid["used_bytes"], invalid["room_bytes"]) == (None, None)


def test_process_lists_are_ignored_on_a_driver_known_to_garble_them(lab):
    lab.driver.version = "535.54.03"
    lab.driver.set([Gpu(8192, [Proc(lab.job().pid, 5000)])])
    (gpu,) = lab.server("up").gpus(1)
    assert (gpu["processes"], gpu["unlisted_bytes"]) == ([], 5000 * MIB)


def test_gpus_and_mig_instances_appear_disappear_and_are_renumbered(lab):
    first, second = Gpu(81559, uuid="GPU-first"), Gpu(81559, unlisted_mib=2000, uuid="GPU-second")
    lab.driver.set([first, second])
    server = lab.server("up")
    server.gpus(2)
    lab.driver.set([second, first, Gpu(9984, mig_parent=1), Gpu(40448, [Proc(lab.job().pid, 900)], mig_parent=1)])

    gpus = server.wait_for("label", ["0", "1", "1:0", "1:1"])
    assert (gpus[0]["uuid"], len(server.get("processes")["processes"])) == ("GPU-second", 1)
    assert lab.run("pick", "--mem", "20G", "--pack").stdout == f"{lab.driver.uuid(3, 'MIG')}\n"
    lab.driver.set([second])
    eventually(
        lambda: {gpu["uuid"]: gpu["healthy"] for gpu in server.gpus()} == {"GPU-second": True, "GPU-first": False}
    )
    assert max(point["max_bytes"] for point in server.get("history?gpu=GPU-first")["points"]) == 900 * MIB
    assert max(point["max_bytes"] for point in server.get("history?gpu=0")["points"]) == 2000 * MIB


def test_drain_can_make_the_agent_release_the_driver(lab, webhook):
    lab.driver.set([Gpu(8192)] * 2)
    server = lab.server("up", "--webhook", webhook.url)
    server.gpus(2)
    assert lab.driver.holders()

    assert lab.run("drain", "--release", "--reason", "reset").returncode == 0
    server.wait_for("used_bytes", [None, None])
    assert (samplers(server), lab.driver.holders(), lab.run("pick").returncode) == ([], [], 4)
    lab.run("drain", "--undo")
    server.wait_for("used_bytes", [0, 0])
    assert (lab.run("pick").stdout, webhook.bodies) == ("1\n", [])


def test_mig_instances_share_their_parents_health(lab):
    lab.driver.set([Gpu(81559, uncorrected_ecc=1), Gpu(40448, mig_parent=0)])
    lab.server("up").wait_for("healthy", [False, False])
    assert lab.run("pick").returncode == 4
