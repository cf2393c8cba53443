"""A caller sees the job's exit status, and the job sees the caller's environment, as if `run` were not there."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from support.fakenvml import Gpu
from support.lab import GPUROOM
from support.programs import eventually

DOCS = Path(__file__).parents[3] / "docs"
ALWAYS = {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "GPUROOM_CLAIM", "SPT_NOENV"}


@pytest.fixture
def lab(lab):
    lab.driver.set([Gpu(24576)])
    lab.env |= dict.fromkeys(["LANG", "LC_ALL", "LC_CTYPE", "PYTHONPATH", "SPT_NOENV"])
    return lab


def changed_variables(lab, *flags, env=None):
    def read(*before):
        output = lab.spawn(*before, "env", "-0", env=env, stdout=subprocess.PIPE).communicate()[0]
        return {os.fsdecode(entry) for entry in output.split(b"\0")}

    without, within = read(), read(GPUROOM, "run", *flags, "--")
    assert without <= within
    return dict(entry.split("=", 1) for entry in within - without)


@pytest.mark.parametrize("env", [{}, {"LC_CTYPE": "C", "NOT_UTF8": "\udcff"}])
def test_python_s_choice_of_a_locale_does_not_reach_the_job(lab, env):
    assert set(changed_variables(lab, "--no-probe", env=env)) == ALWAYS


def test_the_docs_list_exactly_the_variables_that_run_can_set(lab):
    section = (DOCS / "running-jobs.md").read_text().partition("## The job's environment")[2].partition("\n## ")[0]
    first_column = " ".join(re.findall(r"^\|([^|]*)\|", section, re.MULTILINE))

    changed = changed_variables(lab, "--mem", "8G", "--limit", "--retry", "1", "--snapshot")

    assert set(changed) == set(re.findall(r"`(\w+)", first_column))
    assert (changed["XLA_PYTHON_CLIENT_PREALLOCATE"], changed["TF_FORCE_GPU_ALLOW_GROWTH"]) == ("false", "true")
    assert (changed["XLA_PYTHON_CLIENT_MEM_FRACTION"], changed["GPUROOM_ATTEMPT"]) == ("0.3125", "1")


def test_the_user_s_settings_for_jax_and_tensorflow_stay(lab):
    own = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "true",
        "TF_FORCE_GPU_ALLOW_GROWTH": "false",
        "XLA_CLIENT_MEM_FRACTION": ".2",
    }

    assert set(changed_variables(lab, "--mem", "8G", "--limit", "--no-probe", env=own)) == ALWAYS


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("run -- sh -c 'exit 7' 2>/dev/full", 7),
        ("run --mem 99G -- true 2>/dev/full", 4),
        ("pick 2>/dev/full", 0),
        ("run -- sh -c '[ -e /proc/$$/fd/0 -o -e /proc/$$/fd/1 -o -e /proc/$$/fd/2 ] || exit 7' <&- >&- 2>&-", 7),
    ],
)
def test_the_exit_status_does_not_depend_on_stderr(lab, arguments, status):
    assert lab.spawn("sh", "-c", f"{GPUROOM} {arguments}").wait(60) == status


@pytest.mark.parametrize("reader", ["has gone", "does not read"])
def test_the_exit_status_does_not_depend_on_the_reader_of_stderr(lab, reader):
    read_end, write_end = os.pipe2(os.O_NONBLOCK)
    with open(read_end, "rb") as reading, open(write_end, "wb") as writing:
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(write_end, b"x" * 4096)
        os.set_blocking(write_end, True)
        if reader == "has gone":
            reading.close()

        assert lab.start("run", "--", "sh", "-c", "exit 7", stderr=writing).wait(60) == 7


def test_run_ends_with_its_job_and_leaves_no_process_while_the_server_is_stopped(lab):
    server = lab.server("up")
    server.gpus(1)
    script = "echo started; read status; exit $status"
    run = lab.start("run", "--", "sh", "-c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert run.stdout.readline() == b"started\n"
    children = psutil.Process(run.pid).children(recursive=True)
    server.process.send_signal(signal.SIGSTOP)

    # This also waits until no process has the job's stdout open.
    assert (run.communicate(b"7\n", timeout=60)[0], run.returncode) == (b"", 7)

    assert [child for child in children if child.is_running()] == []
    server.process.send_signal(signal.SIGCONT)
    eventually(lambda: server.get("claims")["claims"] == [])
