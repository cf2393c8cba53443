"""After an upgrade, a process that has the driver open goes on, and a new one cannot start."""

import sys

import pytest

from gpuroom_agent.sampler.start_check import StartCheck
from gpuroom_core.units import MIB
from support.fakenvml import DRIVER_NOT_LOADED, UNKNOWN, FakeDriver, Fault, Gpu, Proc
from support.programs import eventually


def test_the_agent_bars_the_node_and_still_watches_its_running_jobs(lab, webhook):
    lab.driver = FakeDriver(lab.folder / "own-driver")
    lab.env |= lab.driver.env
    job = lab.job()
    lab.driver.set([Gpu(10000, [Proc(job.pid, 1000)])])
    server = lab.server("up", "--webhook", webhook.url)
    server.gpus(1)
    lab.driver.set([Gpu(10000, [Proc(job.pid, 2000)])])
    server.wait_for("used_bytes", [2000 * MIB])
    lab.driver.upgrade("590.48.01")

    (gpu,) = server.wait_for("healthy", [False])
    assert ("mismatch" in gpu["unavailable"], gpu["used_bytes"]) == (True, 2000 * MIB)
    assert "mismatch" in eventually(webhook.alerts)[0]["annotations"]["summary"]
    assert lab.run("pick", "--any-node", "--mem", "1G").returncode == 4
    lab.driver.upgrade(lab.driver.version)
    server.wait_for("healthy", [True])


@pytest.fixture
def checked(lab, monkeypatch):
    """A driver with a library file of its own, and a process that has loaded it."""
    driver = FakeDriver(lab.folder / "own-driver")
    driver.set([Gpu(8192)])
    for name, value in driver.env.items():
        monkeypatch.setenv(name, value)
    program = "import pynvml, time; pynvml.nvmlInit(); time.sleep(600)"
    lab.spawn(sys.executable, "-c", program, env=driver.env)
    return driver, eventually(driver.holders)[0]


def fault_at(check, now, pid):
    return eventually(lambda: check.poll(now, pid) or check.fault).code


def test_a_replaced_library_file_is_checked_at_once(checked):
    (driver, pid), check = checked, StartCheck(0)
    check.poll(0, pid)
    driver.upgrade("590.48.01")
    assert fault_at(check, 1, pid) == "version_mismatch"


@pytest.mark.parametrize(("code", "fault"), [(18, "version_mismatch"), (UNKNOWN, "driver_unreachable")])
def test_a_failure_with_no_change_on_disk_is_found_by_the_regular_check(checked, code, fault):
    (driver, pid), check = checked, StartCheck(0)
    driver.set([Gpu(8192)], [Fault(code, "nvmlInit")])
    assert fault_at(check, 20, pid) == fault


@pytest.mark.parametrize(
    ("code", "cause"), [(18, "mismatch"), (DRIVER_NOT_LOADED, "not loaded"), (UNKNOWN, "unknown error")]
)
def test_a_launch_refuses_even_if_the_server_does_not_know_yet(lab, code, cause):
    lab.driver.set([Gpu(10000)])
    lab.server("up").gpus(1)
    broken = lab.new_driver("broken")
    broken.set([Gpu(10000)], [Fault(code, "nvmlInit")])

    run, pick = lab.run("run", "--", "touch", "started", env=broken.env), lab.run("pick", env=broken.env)
    assert (run.returncode, cause in run.stderr, (lab.folder / "started").exists()) == (4, True, False)
    assert (pick.returncode, pick.stdout, cause in pick.stderr) == (4, "-1\n", True)
    assert lab.run("pick", "--any-node", env=broken.env).returncode == 0
