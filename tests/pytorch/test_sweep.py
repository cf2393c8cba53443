"""Forty real PyTorch jobs on four GPUs, detached, with a server. Three fail in different ways."""

import shlex
import shutil
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from gpuroom_core.units import GIB
from support.fakenvml import Gpu
from support.http import Receiver
from support.job_list import jobs, queue_processes
from support.programs import eventually

pytestmark = [pytest.mark.xdist_group("pytorch"), pytest.mark.timeout(600)]

FAULTS = {7: {"width": 512}, 19: {"keep": 1000}, 31: {"workers-ram": 1}}


def line(python, seed):
    values = {"seed": seed, "width": 1024, "keep": 1, "workers-ram": 0} | FAULTS.get(seed, {})
    return f"{shlex.join(python)} train.py {' '.join(f'--{name} {value}' for name, value in values.items())}\n"


def test_a_night_s_sweep(lab, torch_python, webhook):
    lab.driver.set([Gpu(24576, reserved_mib=400)] * 4)
    shutil.copy(Path(__file__).with_name("sweep_jobs") / "train.py", lab.folder)
    (lab.folder / "sweep.txt").write_text("".join(line(torch_python, seed) for seed in range(1, 41)))
    server = lab.server("up", "--webhook", webhook.url)
    server.gpus(4)
    most_jobs = 0

    def has_ended():
        nonlocal most_jobs
        gpus = server.gpus()
        assert all(gpu["claimed_bytes"] <= gpu["total_bytes"] - gpu["reserved_bytes"] for gpu in gpus)
        most_jobs = max(most_jobs, sum(len(gpu["claims"]) for gpu in gpus))
        return not queue_processes(lab)

    with closing(Receiver()) as inbox:
        flags = ["--mem", "auto", "--limit", "--retry", "2", "--notify", f"json://127.0.0.1:{inbox.port}"]
        assert lab.run("queue", "sweep.txt", "--detach", *flags).returncode == 0
        eventually(has_ended, 540)

    listed = jobs(lab)
    first, second, *_ = listed
    assert (first["ended_at"] <= second["started_at"], most_jobs) == (True, 12)
    failed = {job["id"]: (job["exit_status"], job["outcome"]) for job in listed if job["state"] != "finished"}
    assert failed == {
        "j7": (1, "RuntimeError at train.py:20"),
        "j19": (1, "OOM: a leak at train.py:20"),
        "j31": (137, "killed (SIGKILL)"),
    }
    assert {job["attempts"] for job in listed} == {1}
    assert all(5 * GIB < job["peak_bytes"] < 7 * GIB for job in listed if job["id"] not in failed)
    assert listed[18]["short_command"] == "train.py … --seed 19 --width 1024 --keep 1000 --workers-ram 0"

    *deaths, digest = inbox.bodies
    assert sorted(body["title"].split()[1] for body in deaths) == sorted(failed)
    assert any("losses (train.py:21) holds" in body["message"] for body in deaths)
    assert digest["title"].endswith(": 37 finished, 3 failed")

    on_server = {job["id"]: (job["state"], job["outcome"]) for job in server.get("jobs")["jobs"]}
    assert on_server == {job["id"]: (job["state"], job["outcome"]) for job in listed}
    eventually(webhook.alerts)
    assert Counter(alert["labels"]["kind"] for alert in webhook.alerts()) == {"job_died": 1}
    assert "Job j19 of " in webhook.alerts()[0]["annotations"]["summary"]
