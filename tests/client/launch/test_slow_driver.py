"""Without persistence mode, a driver can take many seconds to start."""

import os

import pytest

from gpuroom.config.schema import ConfigFile
from gpuroom.launch import job_monitor as job_monitor_module
from gpuroom.launch import visibility
from gpuroom.launch.job_monitor import JobMonitor
from gpuroom.launch.node_watch import NodeWatch
from gpuroom.launch.selection import GpuSelector, SelectionOptions
from gpuroom_agent.sampler import supervisor
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.wire.api import ClaimRequest
from support.fakenvml import HANG, Fault, Gpu
from support.programs import eventually, free_port


@pytest.fixture
def driver(lab, monkeypatch):
    for name in (*lab.driver.env, "GPUROOM_CLAIMS_DIR"):
        monkeypatch.setenv(name, lab.env[name])
    lab.driver.set([Gpu(8192)])
    return lab.driver


def select():
    """No server listens, so the driver is read directly."""
    selector = GpuSelector(ConfigFile(node="node", url=f"http://127.0.0.1:{free_port()}"), None)
    return selector.select(SelectionOptions(ClaimRequest(), None, claim=False))


def test_a_launch_gives_up_on_a_driver_that_never_starts(driver, monkeypatch):
    monkeypatch.setattr(visibility, "START_S", 0.2)
    monkeypatch.setattr(visibility, "SLOW_START_S", 0.1)
    driver.set([Gpu(8192)], [Fault(HANG, "nvmlInit")])
    assert visibility.VisibleGpuQuery().result()[1].code == "driver_hangs"


def test_a_job_is_monitored_once_a_hung_driver_responds(driver, monkeypatch):
    selection, said = select(), []
    monkeypatch.setattr(job_monitor_module, "print_stderr", lambda *lines: said.extend(lines))
    monkeypatch.setattr(supervisor, "START_S", 0.5)
    driver.set([Gpu(8192)], [Fault(HANG, "nvmlInit")])
    job_monitor = JobMonitor(
        watch := NodeWatch("node"), selection, os.getpid(), AlertPolicy(), lambda: None, lambda label: []
    )
    try:
        eventually(lambda: "does not answer" in "".join(said))
        driver.set([Gpu(8192, unlisted_mib=100)])
        assert eventually(lambda: any(gpu.used_bytes for gpu in job_monitor.gpus))
    finally:
        job_monitor.finish(failed=False, failed_first=None)
        watch.close()
