"""Who turns `--limit` on, and what `run` says about a job that it cannot cap. tests/pytorch has the cap itself."""

import subprocess
import sys

import pytest

from support.fakenvml import Gpu, Proc
from support.probed import run_job, why
from support.programs import eventually


@pytest.fixture
def lab(lab):
    lab.driver.set([Gpu(24576)])
    return lab


def test_the_config_makes_it_the_default_and_a_flag_turns_it_off(lab):
    (lab.folder / "site.toml").write_text("[run]\nlimit = true\n")

    def run(*flags):
        return lab.run("run", "--config", "site.toml", *flags, "--", "printenv", "GPUROOM_PROBE_LIMITS")

    assert run("--mem", "50%").stdout == f"0={12 * 2**30}/{24 * 2**30}\n"
    for unlimited in (run("--mem", "50%", "--no-limit"), run("--exclusive")):
        assert (unlimited.stdout, "--limit" in unlimited.stderr) == ("", False)
    assert "warning: --limit: The job is not capped, because it has no --mem." in run().stderr


@pytest.mark.parametrize(
    ("flags", "python_flags", "said", "explained"),
    [
        ([], ["-I"], "not capped: the probe was not loaded into it", "python -I, -E or -S"),
        ([], [], "not capped: it did not start PyTorch, JAX or TensorFlow", "only those can be capped"),
        (["--no-probe"], [], "Without the probe, PyTorch and TensorFlow are not capped", "the probe was off"),
    ],
)
def test_it_says_once_why_a_job_is_not_capped(lab, flags, python_flags, said, explained):
    result = run_job(lab, sys.executable, *python_flags, "-c", "pass", options=["--limit", *flags])

    assert (result.returncode, result.stdout.count("warning: --limit:"), said in result.stdout) == (0, 1, True)
    assert [line for line in why(lab)["evidence"] if "it was not capped" in line and explained in line] != []


def test_a_program_that_is_not_python_is_named_while_it_runs_and_is_not_told_an_impossible_size(lab):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    run = lab.start("run", "--mem", "23G", "--limit", "--", "sh", "-c", "echo $$; read line", **pipes)
    lab.driver.set([Gpu(24576, [Proc(int(run.stdout.readline()), 23040)])])

    eventually(lambda: "The job is not capped: the probe was not loaded" in run.log.read_text())

    run.communicate(b"\n", timeout=60)
    assert "peak was 22.5 GiB. Next time ask for a whole GPU, with --exclusive." in run.log.read_text()
