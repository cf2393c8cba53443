"""The agent's check of an unwrapped job's stderr."""

import os
import tempfile
import time
from pathlib import Path

import pytest

from gpuroom_agent.processes.accounts import user_name
from gpuroom_agent.processes.oom_check import OomCheck
from gpuroom_core.units import GIB
from gpuroom_core.wire.report import Device, Ending, Identity, Process
from support.fakenvml import Gpu, Proc
from support.job_list import HeldJobs
from support.programs import eventually

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB. GPU 0 has a total capacity of 24.00 GiB"


def is_marked(path, user=None, total_gib=24, ago_s=0, **identity):
    who = Identity(1, user or user_name(os.getuid()), error_file=str(path), **identity)
    ending = Ending(Process("p", who, 60), Device("GPU-0", 0, total_bytes=total_gib * GIB), time.time() + ago_s)
    OomCheck().mark([ending], 0)
    return ending.logged_oom


def test_only_this_job_s_own_last_error_counts(tmp_path):
    (log := tmp_path / "log").write_text(f"{OOM}\n")
    assert is_marked(log)
    assert [is_marked(log, total_gib=80), is_marked(log, ago_s=600), is_marked(log, error_file_start=len(OOM))] == [
        False
    ] * 3
    log.write_text(f"{OOM}\n" + "step\n" * 4000)
    os.mkfifo(tmp_path / "fifo")
    assert [is_marked(path) for path in (log, tmp_path / "fifo", tmp_path / "missing")] == [False] * 3


@pytest.mark.skipif(os.getuid() != 0, reason="only root can read another user's file")
def test_root_reads_with_the_rights_of_the_job_s_owner():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        (log := Path(folder) / "log").write_text(f"\x1b[31mTraceback (most recent call last):\n{OOM} é\n")
        log.chmod(0o600)
        assert not is_marked(log, "54321")
        os.chown(log, 54321, 54321)
        assert is_marked(log, "54321")


@pytest.mark.parametrize("hides_commands", [False, True])
def test_a_job_that_dies_after_a_steady_run_on_a_half_empty_gpu_is_reported(lab, webhook, hides_commands):
    (lab.folder / "agent.toml").write_text(f"[agent]\nhide_commands = {str(hides_commands).lower()}\n")
    lab.driver.set([Gpu(24576)])
    server, held = lab.server("up", "--webhook", webhook.url, "--config", "agent.toml"), HeldJobs(lab)
    job = lab.spawn("sh", "job.sh", "a")
    lab.driver.set([Gpu(24576, [Proc(job.pid, 12000)])])
    eventually(lambda: server.get("processes")["processes"])

    held.end("a", script=f"echo '{OOM} private words' >&2; exit 1")
    job.wait()
    lab.driver.set([Gpu(24576)])

    (ended,) = eventually(lambda: server.get("jobs")["jobs"])
    assert ended["state"] == (None if hides_commands else "failed")
    if not hides_commands:
        (death,) = eventually(lambda: webhook.alerts("job_died"))
        assert (
            f"(PID {job.pid}, user" in death["annotations"]["summary"]
            and " died, on " in death["annotations"]["summary"]
        )
        assert "private" not in str([death, server.get(f"processes/{ended['process']['id']}/why")])
