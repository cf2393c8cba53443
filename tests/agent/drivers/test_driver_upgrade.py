"""After an upgrade, a process that has the driver open goes on, and a new one cannot start."""

import pytest

from gpuroom_core.units import MIB
from support.fakenvml import DRIVER_NOT_LOADED, UNKNOWN, Fault, Gpu, Proc
from support.programs import eventually


def test_the_agent_bars_the_node_and_still_watches_its_running_jobs(lab, webhook):
    job = lab.job()
    lab.driver.set([Gpu(10000, [Proc(job.pid, 1000)])])
    server = lab.server("up", "--webhook", webhook.url)
    server.gpus(1)
    lab.driver.upgraded_to = "590.48.01"
    lab.driver.set([Gpu(10000, [Proc(job.pid, 2000)])])

    (gpu,) = server.wait_for("healthy", [False])
    assert ("mismatch" in gpu["unavailable"], gpu["used_bytes"]) == (True, 2000 * MIB)
    assert "mismatch" in eventually(webhook.alerts)[0]["annotations"]["summary"]
    assert lab.run("pick", "--any-node", "--mem", "1G").returncode == 4
    lab.driver.upgraded_to = None
    lab.driver.set([Gpu(10000, [Proc(job.pid, 2000)])])
    server.wait_for("healthy", [True])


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
