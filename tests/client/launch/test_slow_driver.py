"""Without persistence mode, a driver can take many seconds to start."""

import os

import pytest

from gpuroom.config.schema import ConfigFile
from gpuroom.launch import job_monitor as job_monitor_module
from gpuroom.launch.job_monitor import JobMonitor
from gpuroom.launch.node_watch import NodeWatch
from gpuroom.launch.selection import GpuSelector, SelectionOptions
from gpuroom_agent.sources import nvml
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


def test_a_launch_waits_for_a_slow_start_that_the_agent_would_report_as_a_hang(driver, monkeypatch):
    real_uptime_s = nvml.uptime_s
    clock = iter([real_uptime_s() - 7])  # The source started 7 s before the driver's first answer.
    monkeypatch.setattr(nvml, "uptime_s", lambda: next(clock, None) or real_uptime_s())
    driver.delays_us = {"nvmlInit": 300_000}
    driver.set([Gpu(8192)])

    assert select().answer.cuda_visible_devices == "0"


def test_a_job_is_monitored_once_a_hung_driver_responds(driver, monkeypatch):
    selection, said = select(), []
    monkeypatch.setattr(job_monitor_module, "print_stderr", lambda *lines: said.extend(lines))
    monkeypatch.setattr(nvml, "DRIVER_HANG_S", 0)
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
