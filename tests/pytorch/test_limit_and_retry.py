"""`run --limit` and `run --retry` with real PyTorch."""

import re
from pathlib import Path

import pytest

from gpuroom_core.units import GIB
from support.fakenvml import Gpu
from support.piped_run import PipedRun
from support.probed import finish, why
from support.programs import eventually

pytestmark = pytest.mark.xdist_group("pytorch")

JOBS = Path(__file__).with_name("probe_jobs")
OTHER_JOB_S_OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 512.00 MiB. GPU 0 has a total capacity of 23.61 GiB "
    "of which 178.00 MiB is free. Including non-PyTorch memory, this process has 3.90 GiB memory in use."
)


@pytest.fixture(autouse=True)
def gpu(lab):
    lab.driver.set([Gpu(24576, reserved_mib=400)])


def test_a_job_that_asked_for_8g_and_takes_12_fails_alone_and_finishes_on_its_second_attempt(lab, torch_python):
    server = lab.server("up")
    server.gpus(1)
    job = [*torch_python, JOBS / "takes.py"]
    neighbour = PipedRun(lab, ["--mem", "14G"], job)
    greedy = PipedRun(lab, ["--mem", "8G", "--limit", "--retry", "1"], job)
    assert (neighbour.read(), greedy.read()) == ("attempt None", "attempt 1")

    # The GPU has 12 GiB free, but the neighbour has claimed them.
    greedy.tell(12)
    eventually(lambda: "Waiting. No room for 14.0 GiB" in greedy.said())
    answer = why(lab)
    assert (answer["verdict"], answer["cause"]) == ("too_big", "own_limit")
    assert "met its own limit: --limit keeps it within its --mem of 8.0 GiB" in answer["summary"]
    assert (answer["ending"]["process"]["peak_bytes"] or 0) <= 8 * GIB

    neighbour.tell(13)
    assert neighbour.read() == "holds 13"
    neighbour.tell("")
    assert (neighbour.wrapper.wait(60), "over_claim" in neighbour.said()) == (0, False)

    assert greedy.read() == "attempt 2"
    greedy.tell("12\n")
    assert (greedy.read(), greedy.wrapper.wait(60)) == ("holds 12", 0)
    assert "--retry: The job met its limit, so attempt 2 of 2 asks for --mem 14G." in greedy.said()


def test_the_context_the_job_s_own_cap_and_its_other_processes_all_count(lab, torch_python):
    result = finish(lab.start("run", "--mem", "8G", "--limit", "--", *torch_python, JOBS / "shares_a_limit.py"))

    assert result.returncode == 0, result.stdout
    assert "The job asked PyTorch for a larger share of the GPU than its --mem" in result.stdout


def test_workers_that_allocate_at_the_same_moment_stay_within_the_limit_together(lab, torch_python):
    result = finish(lab.start("run", "--mem", "8G", "--limit", "--", *torch_python, JOBS / "workers_in_step.py"))

    # The first worker to start CUDA can have the 6 GiB.
    assert re.search("6 GiB: [01], 2 GiB: 3", result.stdout), result.stdout


def test_another_job_s_oom_in_the_same_log_is_not_taken_for_this_job_s(lab, torch_python):
    script = f'"$@"; echo "{OTHER_JOB_S_OOM}" >&2; exit 3'
    run = PipedRun(lab, ["--mem", "8G", "--retry", "1"], ["sh", "-c", script, "sh", *torch_python, JOBS / "takes.py"])
    run.tell(2)
    assert (run.read(), run.read()) == ("attempt 1", "holds 2")

    run.tell("")

    assert run.wait() == (3, "")
    assert why(lab)["verdict"] == "unknown"


def test_a_leak_meets_the_limit_and_is_not_started_again(lab, torch_python):
    job = Path(__file__).with_name("jobs") / "samples/kept_losses.py"

    result = finish(lab.start("run", "--mem", "3G", "--limit", "--retry", "1", "--", *torch_python, job))

    assert (result.returncode, result.stdout.count("gpuroom: Chose")) == (1, 1)
    assert "Verdict: leak" in result.stdout
    assert "not started again, because it leaks" in result.stdout
