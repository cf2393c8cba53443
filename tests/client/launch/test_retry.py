"""`run --retry`, with a job that prints PyTorch's error. tests/core/postmortem has the rules for the decision."""

import signal
import subprocess

import pytest

from gpuroom_core.units import GIB
from support.fakenvml import Delay, Gpu
from support.piped_run import PipedRun
from support.programs import eventually

# It says where it runs, and then does what each line of its input says.
JOB = 'echo "attempt $GPUROOM_ATTEMPT on GPU $CUDA_VISIBLE_DEVICES"; while read -r line; do eval "$line"; done'


def oom(requested_gib, *, own_gib, free_gib):
    return (
        f"echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {requested_gib:.2f} GiB. GPU 0 has a "
        f"total capacity of 24.00 GiB of which {free_gib:.2f} GiB is free. Including non-PyTorch memory, this process "
        f"has {own_gib:.2f} GiB memory in use.' >&2; exit 9"
    )


OUTGREW_ITS_ROOM = oom(3, own_gib=9, free_gib=1)


def start_run(lab, *flags):
    return PipedRun(lab, flags, ["sh", "-c", JOB])


@pytest.fixture
def lab(lab):
    lab.driver.set([Gpu(24576)])
    return lab


@pytest.fixture
def neighbour(lab):
    """A server, and a job that has claimed 14 of the 24 GiB."""
    server = lab.server("up")
    server.gpus(1)
    run = start_run(lab, "--mem", "14G")
    run.read()
    run.server = server
    return run


def test_the_next_attempt_waits_for_more_room_and_the_last_gives_the_status(lab, neighbour):
    run = start_run(lab, "--mem", "8G", "--retry", "1")
    assert run.read() == "attempt 1 on GPU 0"

    run.tell(OUTGREW_ITS_ROOM)
    eventually(lambda: "Waiting. No room for 14.0 GiB" in run.said())
    assert "so attempt 2 of 2 asks for --mem 14G." in run.said()
    assert neighbour.server.gpus()[0]["claimed_bytes"] == 14 * GIB
    neighbour.tell("exit")
    assert run.read() == "attempt 2 on GPU 0"

    # The first attempt's error is still in the file, and must not be taken for that of the second.
    run.tell("exit 3")
    assert run.wait() == (3, "")
    assert "not started again, because nothing shows for certain that GPU memory ended it" in run.said()
    assert neighbour.server.get("claims")["claims"] == []


def test_the_wait_for_the_next_attempt_ends_on_a_signal_or_on_time(lab, neighbour):
    stopped, impatient = (start_run(lab, "--mem", "4G", "--retry", "1", *flags) for flags in ([], ["--wait", "1s"]))
    for run in (stopped, impatient):
        run.read()
        run.tell(OUTGREW_ITS_ROOM)
    eventually(lambda: "Waiting" in stopped.said())

    stopped.wrapper.send_signal(signal.SIGINT)

    assert (stopped.wait(), impatient.wait()) == ((-signal.SIGINT, ""), (9, ""))
    assert "The job is not started again. Gave up after 1 s" in impatient.said()
    assert len(neighbour.server.get("claims")["claims"]) == 1


def test_a_job_moves_to_a_larger_gpu_until_its_attempts_are_used_up(lab):
    lab.driver.delays = [Delay(500_000, "nvmlInit")]  # So the job fails before its monitor has read the driver.
    lab.driver.set([Gpu(24576), Gpu(81920)])
    run = start_run(lab, "--mem", "20G", "--pack", "--retry", "1")
    run.tell(oom(8, own_gib=22, free_gib=2))

    assert (run.read(), run.read()) == ("attempt 1 on GPU 0", "attempt 2 on GPU 1")
    run.tell(oom(40, own_gib=2, free_gib=2))

    assert run.wait() == (9, "")
    assert "The job needs a larger GPU, so attempt 2 of 2 asks for --mem 35G." in run.said()
    assert "not started again, because attempt 2 was its last" in run.said()


def test_an_oom_that_another_run_has_explained_in_the_same_log_does_not_start_the_job_again(lab):
    with (lab.folder / "sweep.log").open("a") as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        other = lab.start("run", "--mem", "8G", "--retry", "1", "--", "sh", "-c", "echo; read x; exit 3", **pipes)
        other.stdout.readline()
        assert lab.start("run", "--mem", "8G", "--", "sh", "-c", OUTGREW_ITS_ROOM, stderr=log).wait(60) == 9

    assert (other.communicate(b"\n", timeout=60)[0], other.returncode) == (b"", 3)
    assert "Exit status 3; verdict: unknown" in (lab.folder / "sweep.log").read_text()


def test_a_larger_gpu_that_the_job_may_not_use_does_not_count(lab):
    lab.driver.set([Gpu(24576), Gpu(81920)])
    lab.env["CUDA_VISIBLE_DEVICES"] = "0"
    run = start_run(lab, "--mem", "20G", "--retry", "1")

    run.tell(oom(8, own_gib=22, free_gib=2))

    assert run.wait() == (9, "attempt 1 on GPU 0\n")
    assert "it needs more memory than any GPU that it may use here" in run.said()


def test_a_job_that_runs_out_of_memory_after_it_was_told_to_stop_is_not_started_again(lab):
    run = start_run(lab, "--mem", "8G", "--retry", "1")
    run.read()
    run.tell(f'trap "{OUTGREW_ITS_ROOM}" TERM; echo ready')
    assert run.read() == "ready"

    run.wrapper.terminate()

    assert run.wait() == (9, "")
    assert "not started again, because it was told to stop" in run.said()
