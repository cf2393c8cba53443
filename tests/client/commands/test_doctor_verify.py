"""`doctor --verify` on an honest stand-in, and on drivers that lie."""

import itertools
import json
import os
import re
import shutil
import signal
import time

import pytest

from gpuroom_agent.processes.accounts import my_name
from gpuroom_agent.processes.attribution import in_host_pid_namespace
from gpuroom_core.units import GIB
from support.fakecuda import install_cuda_driver_and_nvidia_smi
from support.fakenvml import NO_PERMISSION, NOT_SUPPORTED, VERSION_MISMATCH, Delay, Fault, Gpu, Lies, Proc
from support.lab import TOKENS
from support.programs import eventually


@pytest.fixture
def lab(lab):
    install_cuda_driver_and_nvidia_smi(lab)
    return lab


class Report:
    def __init__(self, lab, **env):
        done = lab.run("doctor", "--verify", env=env, timeout=200)
        self.status, self.output = done.returncode, done.stdout + done.stderr
        self.lines = re.findall(r"^(ok|note|skip|FAIL) +(.+?)  +(.*)$", done.stdout, re.MULTILINE)

    def subjects(self, result):
        return {subject for found, subject, _ in self.lines if found == result}

    def __getitem__(self, subject):
        return " ".join(text for _, found, text in self.lines if found == subject)


def test_an_honest_driver_passes_and_the_report_names_nobody(lab):
    neighbour = lab.job("--password", "hunter2", "private-project.py")
    gpus = [Gpu(24576, reserved_mib=400, minor_number=1), Gpu(24576, [Proc(neighbour.pid, 9000)], minor_number=0)]
    lab.driver.set(gpus)
    server = lab.server("up", "--node", "secret-host")
    server.gpus(2)

    report = Report(lab, GPUROOM_TOKEN=TOKENS["user"])

    assert (report.status, report.subjects("FAIL"), report.subjects("skip")) == (0, set(), set()), report.output
    job_checks = {"GPU order", "process", "allocation", "spike", "activity", "exit", "agent's view"}
    assert report.subjects("ok") >= {*job_checks, "nvidia-smi", "agent", "start", "calls", "memory calls", "Xids"}
    assert ("GPU 0 is claimed" in report["GPU order"], "[1, 0]" in report["device files"]) == (True, True)
    assert "the GPU grew by 1,024 MiB and the process grew by 1,024 MiB" in report["allocation"]
    assert "sizes of 2 of their processes" in report["nvidia-smi"]
    private = ["secret-host", os.uname().nodename, "hunter2", "private-project", "127.0.0.1", *TOKENS.values()]
    private += [str(lab.folder), lab.driver.uuid(0)[4:12], my_name()]
    assert [word for word in private if re.search(rf"(?<!\w){re.escape(word)}(?!\w)", report.output)] == []
    assert server.get("claims")["claims"] == []


@pytest.mark.parametrize(
    ("lies", "failing"),
    [
        (Lies(size_percent=50), {"allocation", "spike"}),
        (Lies(refresh_ms=3_600_000), {"allocation", "spike"}),
        (Lies(pid_shift=100_000), {"process"} if in_host_pid_namespace() else set()),
    ],
    ids=["sizes", "old figures", "PIDs"],
)
def test_a_driver_that_lies_is_found_out(lab, lies, failing):
    lab.driver.lies = lies
    lab.driver.set([Gpu(24576)])
    report = Report(lab)
    assert (report.status, report.subjects("FAIL") - {"nvidia-smi"}) == (int(bool(failing)), failing), report.output


def test_a_driver_that_calls_a_working_job_idle_is_found_out(lab):
    lab.driver.lies = Lies(hides_work=True)
    lab.driver.set([Gpu(24576, [Proc(lab.job().pid, 1000, sm=50)], util=50)])
    assert Report(lab).subjects("FAIL") == {"activity"}


def test_differences_from_nvidia_smi_are_named(lab):
    first, second = (lab.driver.uuid(index) for index in range(2))
    job, other = lab.job().pid, lab.new_driver("other")
    lab.driver.set([Gpu(2048), Gpu(2048), Gpu(2048, [Proc(job, 500)], uuid="GPU-3")])
    other.set([Gpu(2048, uuid=second), Gpu(2048, uuid=first), Gpu(2048, [Proc(job, 700)], uuid="GPU-3")])

    report = Report(lab, FAKE_SMI_STATE=str(other.state))

    assert (report.status, report.subjects("FAIL")) == (1, {"nvidia-smi"})
    assert "its GPU 0 is GPU 1 in gpuroom" in report["nvidia-smi"]
    assert "a process on GPU 2 has 700 MiB there and 500 MiB in gpuroom" in report["nvidia-smi"]
    assert "used memory of GPU 2 is 700 MiB there" in report["nvidia-smi"]


def test_memory_that_changes_during_the_comparison_is_left_out_and_named(lab):
    process, sizes_mib = None, itertools.cycle((500, 900))
    while process is None or process.poll() is None:
        lab.driver.set([Gpu(2048, [Proc(os.getpid(), next(sizes_mib))])])
        process = process or lab.start("doctor", "--verify")
        time.sleep(0.15)
    assert (process.returncode, "not compared on GPU 0" in process.log.read_text()) == (4, True)


def test_nothing_is_allocated_if_the_index_opens_another_gpu(lab):
    lab.driver.set([Gpu(24576, [Proc(lab.job().pid, 20000)]), Gpu(24576)])
    report = Report(lab, FAKE_CUDA_REVERSED="1")
    assert (report.status, report.subjects("FAIL"), "--uuid" in report["GPU order"]) == (1, {"GPU order"}, True)
    assert not (lab.driver.state.with_name("ledger").read_bytes())


def test_a_gpu_that_is_fuller_than_the_driver_says_is_not_filled(lab):
    lab.driver.lies = Lies(hidden_mib=22500)
    lab.driver.set([Gpu(24576)])
    report = Report(lab)
    assert (report.status, report.subjects("FAIL"), report["allocation"]) == (1, {"room"}, "")


def test_without_room_no_job_starts_and_the_rest_is_still_checked(lab):
    lab.driver.delays, lab.driver.persistence_mode = [Delay(20_000, "nvmlDeviceGetPowerUsage")], False
    procs = [Proc(lab.job().pid, 8000, sm=90), Proc(lab.job().pid, 100, sm=90, sample_ahead_s=10**6)]
    lab.driver.set([Gpu(24576, procs, util=90)], [Fault(NOT_SUPPORTED, "nvmlDeviceRegisterEvents")])
    assert lab.run("pick", "--mem", "14G").returncode == 0

    report = Report(lab)

    assert (report.status, report.subjects("skip"), report["allocation"]) == (4, {"job", "agent"}, "")
    assert report.subjects("note") >= {"start", "Xids", "samples"}
    assert ("Persistence mode is off" in report["start"], "nvidia-smi" in report.subjects("ok")) == (True, True)
    assert float(re.search(r"power ([\d.]+) ms", report["calls"])[1]) >= 20


def test_it_holds_a_claim_and_an_interruption_leaves_nothing_behind(lab):
    lab.driver.set([Gpu(24576)])
    process = lab.start("doctor", "--verify")

    def gpu():
        return json.loads(lab.run("status", "--json").stdout)["gpus"][0]

    assert eventually(lambda: (found := gpu())["used_bytes"] > GIB and found, 60)["claimed_bytes"] == 3 * GIB
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 143
    assert (gpu()["used_bytes"], gpu()["claimed_bytes"], eventually(lambda: not lab.driver.holders())) == (0, 0, True)


def test_a_mig_instance_and_mps_are_described(lab):
    program = shutil.copy(shutil.which("sleep"), lab.folder / "nvidia-cuda-mps-server")
    client, mps_server = Proc(lab.job().pid, 7000, sm=90, kinds="MC"), Proc(lab.spawn(program, "600").pid, 30)
    gpus = [Gpu(81559), Gpu(8192, [client], util=90, mps_server=mps_server), Gpu(40448, mig_parent=0)]
    lab.driver.set(gpus, [Fault(NO_PERMISSION, "nvmlDeviceGetMemoryInfo", 0)])

    report = Report(lab)

    assert (report.status, report.subjects("ok") >= {"GPU order", "allocation", "spike"}) == (0, True), report.output
    assert ("refuses its memory" in report["MIG"], "unknown while it worked" in report["activity"]) == (True, True)
    assert "the server: 30 MiB, listed as Compute, with samples" in report["MPS"]
    assert "the clients: 7,000 MiB, listed as Compute and MPSCompute, without samples" in report["MPS"]


def test_missing_parts_are_named_and_never_count_as_verified(lab):
    lab.driver.set([Gpu(24576)])
    bare = {"LD_LIBRARY_PATH": lab.driver.env["LD_LIBRARY_PATH"], "PATH": str(lab.folder)}
    report = Report(lab, **bare)
    assert (report.status, "libcuda.so.1" in report["CUDA"], "nvidia-smi" in report.subjects("skip")) == (1, True, True)

    lab.driver.set([Gpu(24576)], [Fault(VERSION_MISMATCH, "nvmlInit")])
    report = Report(lab)
    assert (report.status, "mismatch" in report["driver"]) == (1, True)


def test_after_a_release_it_says_whether_gpuroom_still_has_the_driver_open(lab):
    lab.driver.set([Gpu(24576)])
    server = lab.server("up")
    server.gpus(1)
    running = lab.start("run", "--mem", "1G", "--", "sleep", "600")
    eventually(lambda: server.get("claims")["claims"])
    lab.run("drain", "--release")
    server.wait_for("used_bytes", [None])

    def named_holders():
        """Other tests run at the same time, and their processes are named too."""
        return set(map(int, re.findall(r"\d+", Report(lab)["release"])))

    (holder,) = eventually(lambda: len(found := lab.driver.holders()) == 1 and found)
    assert holder in named_holders()
    running.terminate()
    running.wait(30)
    assert (holder in named_holders(), lab.driver.holders()) == (False, [])
