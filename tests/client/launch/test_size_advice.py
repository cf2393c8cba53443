"""`run` advises a size only if the job has shown what it needs."""

import os
import signal

import pytest

from support.fakenvml import Gpu, Proc
from support.piped_run import PipedRun
from support.programs import eventually


def run_over_its_claim(lab, script):
    """The warning shows that `run` has seen the process whose PID the script prints."""
    lab.driver.set([Gpu(24576)])
    run = PipedRun(lab, ["--mem", "1G"], ["sh", "-c", f"{script}; read status; exit $status"])
    pid = int(run.read())
    lab.driver.set([Gpu(24576, [Proc(pid, 4096)])])
    eventually(lambda: "over_claim" in run.said())
    return run, pid


@pytest.mark.parametrize(("status", "advice"), [(0, " Next time ask for --mem 4.5G."), (143, "")])
def test_a_job_that_is_stopped_early_gets_no_size(lab, status, advice):
    run, _ = run_over_its_claim(lab, "echo $$")

    run.tell(status)

    assert run.wait() == (status, "")
    assert f"The job's peak was 4.0 GiB.{advice}\n" in run.said()
    assert "has left PID" not in run.said()


def test_a_script_that_leaves_its_program_running_is_warned(lab):
    run, pid = run_over_its_claim(lab, "sleep 120 >/dev/null & echo $!")

    run.tell(0)

    ended = run.wait()
    os.kill(pid, signal.SIGKILL)
    assert (ended, f"has left PID {pid} on the GPU" in run.said(), "Next time" in run.said()) == ((0, ""), True, False)
