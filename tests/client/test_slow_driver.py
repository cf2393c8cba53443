"""Without persistence mode, a driver can take many seconds to start."""

import os
from contextlib import closing

import pytest

from gpuroom.launch.booking import Booking
from gpuroom.launch.follower import Follower
from gpuroom.launch.local_desk import LocalDesk
from gpuroom_agent import watch
from gpuroom_core.api import ClaimRequest
from gpuroom_core.rules.thresholds import Policy
from support.fakenvml import HANG, Fault, Gpu
from support.programs import eventually


@pytest.fixture
def driver(lab, monkeypatch):
    for name in (*lab.driver.env, "GPUROOM_CLAIMS_DIR"):
        monkeypatch.setenv(name, lab.env[name])
    lab.driver.set([Gpu(8192)])
    return lab.driver


def book():
    with closing(LocalDesk("node", managed=False)) as desk:
        return Booking(desk, desk.advise(ClaimRequest()), "0", [0], [])


def test_the_local_desk_waits_for_a_start_that_the_agent_would_call_silence(driver, monkeypatch):
    real_uptime_s = watch.uptime_s
    clock = iter([real_uptime_s() - 7])  # The watch began 7 s before the driver's first word.
    monkeypatch.setattr(watch, "uptime_s", lambda: next(clock, None) or real_uptime_s())
    driver.delays_us = {"nvmlInit": 300_000}
    driver.set([Gpu(8192)])

    assert book().answer.cuda_visible_devices == "0"


def test_a_job_is_followed_once_a_silent_driver_answers(driver, monkeypatch):
    booking, said = book(), []
    monkeypatch.setattr(watch, "DRIVER_HANG_S", 0)
    driver.set([Gpu(8192)], [Fault(HANG, "nvmlInit")])
    follower = Follower(booking, os.getpid(), Policy(), lambda *words: said.extend(words), lambda: None)
    try:
        eventually(lambda: "does not answer" in "".join(said))
        driver.set([Gpu(8192, unlisted_mib=100)])
        assert eventually(lambda: any(gpu.used_bytes for gpu in follower.gpus))
    finally:
        follower.finish(failed=False)
