"""Whether a node without a working driver is broken depends on whether it has an NVIDIA card."""

import threading

import pytest

from gpuroom_agent.daemon import Agent, AgentSettings
from gpuroom_core.alerts.engine import evaluate_alerts
from gpuroom_core.alerts.finding import RuleInput
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.wire.report import Receipt
from support.fakenvml import DRIVER_NOT_LOADED, VERSION_MISMATCH, Fault, Gpu
from support.programs import eventually

NVIDIA_3D, NVIDIA_BRIDGE, AMD_DISPLAY = ("0x10de", "0x030200"), ("0x10de", "0x068000"), ("0x1002", "0x038000")
NOT_LOADED = [Fault(DRIVER_NOT_LOADED)]


@pytest.fixture
def first_reading(lab, monkeypatch):
    """Runs the real agent on a machine with these PCI devices, until it has sent a reading."""

    def run(*devices, driver=None, has_library=True):
        for number, (vendor, kind) in enumerate(devices):
            (folder := lab.folder / "pci" / str(number)).mkdir(parents=True)
            (folder / "vendor").write_text(f"{vendor}\n")
            (folder / "class").write_text(f"{kind}\n")
            if driver:
                (folder / "driver").symlink_to(f"../../drivers/{driver}")
        for name, value in lab.driver.env.items() if has_library else ():
            monkeypatch.setenv(name, value)
        readings, stop = [], threading.Event()

        def send(batch):
            readings.extend(report.reading for report in batch.reports if report.reading)
            return Receipt(1e9)

        agent = Agent(AgentSettings("node", lab.folder / "data", pci_devices=lab.folder / "pci"), send)
        thread = threading.Thread(target=agent.run, args=(stop,))
        thread.start()
        try:
            return eventually(lambda: readings)[0]
        finally:
            stop.set()
            thread.join()

    return run


def severities(reading):
    alerts, _ = evaluate_alerts(RuleInput("node", reading, AlertPolicy(), {}), 0)
    return [alert.finding.severity for alert in alerts.values()]


@pytest.mark.parametrize("faults", [NOT_LOADED, []], ids=["no driver", "no GPU listed"])
@pytest.mark.parametrize(
    ("devices", "driver", "expected"),
    [([AMD_DISPLAY, NVIDIA_BRIDGE], None, []), ([NVIDIA_3D], "vfio-pci", []), ([NVIDIA_3D], None, ["critical"])],
)
def test_only_a_node_with_a_card_is_critical(lab, first_reading, faults, devices, driver, expected):
    lab.driver.set([], faults)
    reading = first_reading(*devices, driver=driver)
    assert (severities(reading), "no_nvidia_gpus" in reading.driver_gap_codes) == (expected, not expected)


def test_a_node_with_no_library_and_no_card_raises_no_alert(first_reading):
    assert severities(first_reading(has_library=False)) == []


def test_a_running_driver_shows_that_there_is_a_card(lab, first_reading):
    lab.driver.set([], [Fault(VERSION_MISMATCH, "nvmlInit")])
    assert severities(first_reading()) == ["critical"]


def test_a_gpu_that_was_seen_before_counts_as_a_card(lab, first_reading):
    lab.driver.set([Gpu(8192)])
    assert severities(first_reading()) == []
    lab.driver.set([], NOT_LOADED)
    assert severities(first_reading()) == ["critical"]
