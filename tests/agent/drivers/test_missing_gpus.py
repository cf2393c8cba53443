"""A GPU that the driver no longer lists."""

from contextlib import closing

import pytest

from gpuroom_agent.clock import boot_epoch_s
from gpuroom_agent.monitor import Monitor
from gpuroom_agent.saved_state import SavedState, fresh_tracker, load_state, save_state
from gpuroom_agent.sources.nvml import NvmlSource
from gpuroom_core.units import DAY_S, GIB
from gpuroom_core.wire.report import Device
from support.fakenvml import Gpu
from support.programs import eventually
from support.timeline import EPOCH, Job, Timeline


def devices(names):
    return [Device(f"GPU-{name}", index, "A100", 8 * GIB) for index, name in enumerate(names)]


def rebooted(tracker, folder):
    save_state(folder / "state", SavedState("agent", "an earlier boot", EPOCH, tracker))
    return load_state(folder / "state", "node").tracker


def test_a_missing_gpu_is_forgotten_after_a_day_even_if_the_device_list_does_not_change(lab, monkeypatch):
    for name, value in lab.driver.env.items():
        monkeypatch.setenv(name, value)
    lab.driver.set([Gpu(8192, uuid="GPU-a")])
    tracker = fresh_tracker("node")
    with closing(Monitor(NvmlSource("node", boot_epoch_s()), tracker)) as monitor:
        missing = tracker.observe_devices(monitor.source.now(), devices("ab"))[1]
        eventually(lambda: monitor.read(0.1) and missing.missing_since)
        assert list(tracker.gpus) == ["GPU-a", "GPU-b"]

        missing.missing_since -= DAY_S

        assert eventually(lambda: monitor.read(0.1) and list(tracker.gpus) == ["GPU-a"])


@pytest.mark.parametrize(("after", "missing"), [("abc", ""), ("ab", "c"), ("ac", "b"), ("axc", ""), ("", "abc")])
def test_a_gpu_missing_after_a_reboot_is_unhealthy_unless_it_was_replaced(tmp_path, after, missing):
    tracker = fresh_tracker("node")
    tracker.observe_devices(EPOCH, devices("abc"))

    tracker = rebooted(tracker, tmp_path)
    tracker.observe_devices(EPOCH + 300, devices(after))

    assert "".join(gpu.device.uuid[-1] for gpu in tracker.describe(EPOCH + 300) if gpu.fault) == missing


def test_a_reboot_ends_jobs_and_faults_but_keeps_the_expiry_time_of_a_missing_gpu(tmp_path):
    tracker = Timeline(Job(lambda _: 4_000)).run(10).tracker
    (track,) = tracker.gpus.values()
    track.observe_xid(EPOCH + 10, 79)
    tracker.observe_devices(EPOCH + 20, [])

    tracker = rebooted(tracker, tmp_path)

    (known,) = tracker.gpus.values()
    assert (known.processes, known.fatal_xid, known.salt, len(tracker.endings)) == ({}, None, tracker.salt, 1)
    tracker.observe_devices(EPOCH + DAY_S, [])
    tracker.expire(EPOCH + DAY_S + 19)
    assert len(tracker.gpus) == 1
    tracker.expire(EPOCH + DAY_S + 21)
    assert tracker.gpus == {}
