"""What `run` says about claims, with real processes."""

import json
import os
import signal

import pytest

from support.fakenvml import Gpu, Proc
from support.piped_run import PipedRun
from support.programs import eventually

OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 11.00 GiB. GPU 0 has a total capacity of 24.00 GiB "
    "of which 9.20 GiB is free. Including non-PyTorch memory, this process has 2.40 GiB memory in use.\n"
)
NAMED = "held 12.4 GiB on GPU 0, although its claim was only 8.0 GiB"


class Run(PipedRun):
    """Its job waits for a line, and exits with that status."""

    def __init__(self, lab, *flags, env=None):
        super().__init__(lab, flags, ["sh", "-c", "echo $$; read x; exit $x"], env)
        self.pid = int(self.read())

    def end(self, status=0):
        self.wrapper.communicate(f"{status}\n", timeout=60)
        return self.wrapper.returncode


@pytest.mark.parametrize("with_server", [True, False])
def test_both_jobs_are_warned_and_the_one_that_dies_is_told_who_took_its_room(lab, with_server):
    lab.driver.set([Gpu(24576)])
    if with_server:
        lab.server("up").gpus(1)
    modest, greedy = Run(lab, "--mem", "14G"), Run(lab, "--mem", "8G")
    lab.driver.set([Gpu(24576, [Proc(modest.pid, 2450), Proc(greedy.pid, 12700)])])

    for run, role in ((greedy, "This job is the cause."), (modest, "One of those claims is this job's.")):
        eventually(lambda run=run, role=role: role in run.said())
        assert f"over_claim (critical): sh (PID {greedy.pid}" in run.said()
    eventually(lambda: "critical over_claim" in lab.run("status").stdout)

    assert modest.end(1) == 1
    lab.driver.set([Gpu(24576, [Proc(greedy.pid, 12700)])])
    said = modest.said()
    assert ("Verdict: neighbour" in said, NAMED in said, "Next time" in said) == (True, True, False), said
    assert said.count("over_claim") == 1
    (lab.folder / "train.log").write_text(OOM)
    questions = [((), {}), (("--log", "train.log"), {})]
    if with_server:  # With other records of its own, `why` has only the server's.
        questions.append(((modest.pid,), {"GPUROOM_DATA": str(lab.folder / "elsewhere")}))
    for arguments, env in questions:
        why = json.loads(lab.run("why", "--json", *arguments, env=env).stdout)
        assert (why["cause"], NAMED in why["summary"]) == ("claim_taken", True), why
        assert "gpuroom run" not in " ".join(why["suggestions"])


def test_a_job_on_another_gpu_is_warned_and_its_peak_is_known(lab):
    lab.driver.set([Gpu(24576), Gpu(24576)])
    run = Run(lab, "--mem", "20G")
    lab.driver.set([Gpu(24576, [Proc(run.pid, 15000)]), Gpu(24576)])

    eventually(lambda: "GPU 0, but it was given GPU 1." in run.said())
    assert (run.end(), "The job's peak was 14.6 GiB" in run.said()) == (0, True)


def test_a_full_sweep_gets_no_signal_until_unclaimed_use_arrives(lab):
    lab.driver.set([Gpu(24576), Gpu(24576)])
    runs = [Run(lab, "--mem", "11.25G", "--on-near-oom", "WINCH", env={"CUDA_VISIBLE_DEVICES": "0"}) for _ in range(2)]
    level = [Proc(run.pid, 11200) for run in runs]
    # The warning about the other GPU shows that a launch has judged this reading.
    lab.driver.set([Gpu(24576, level), Gpu(24576, [Proc(run.pid, 300) for run in runs])])
    eventually(lambda: all("wrong_gpu" in run.said() for run in runs))
    assert not any("near_oom" in run.said() for run in runs)

    lab.driver.set([Gpu(24576, level, unlisted_mib=1500), Gpu(24576)])
    eventually(lambda: all("near_oom" in run.said() and "Sending SIGWINCH" in run.said() for run in runs))


def test_two_jobs_are_told_of_an_overbooked_gpu_without_a_server(lab):
    lab.driver.set([Gpu(81920)])
    first = Run(lab, "--mem", "60G")
    first.wrapper.send_signal(signal.SIGSTOP)
    os.waitpid(first.wrapper.pid, os.WUNTRACED)
    (path,) = (lab.folder / "claims").glob("*.claim1")
    path.unlink()  # as a cleaner of /tmp does; the next renewal brings it back
    second = Run(lab, "--mem", "60G")
    first.wrapper.send_signal(signal.SIGCONT)

    eventually(lambda: all("overbooked (warning)" in run.said() for run in (first, second)))
    assert "add up to 120.0 GiB, but it has only 80.0 GiB" in second.said()
