"""Each signal reaches the job once, whoever else it was sent to."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from support.fakenvml import Gpu
from support.lab import GPUROOM
from support.programs import eventually, need

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
# Prints its PID, and then the number of each signal. It exits with status 3 on SIGPWR.
JOB = """
import os, signal, sys
if "own-session" in sys.argv:
    os.setsid()
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print(os.getpid(), flush=True)
while (info := signal.sigtimedwait(signal.valid_signals(), 60)) and info.si_signo != signal.SIGPWR:
    print(info.si_signo, flush=True)
sys.exit(3)
"""
# Starts a command in a process group of its own, and says when it has stopped, as a shell does.
SHELL = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], process_group=0)
while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
    print("stopped", flush=True)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Run:
    def __init__(self, lab, *arguments, before=()):
        (lab.folder / "count.py").write_text(JOB)
        self.process = lab.spawn(*before, GPUROOM, "run", "--", sys.executable, "count.py", *arguments, **PIPES)
        self.job = psutil.Process(int(self.process.stdout.readline()))
        self.wrapper = self.job.parent()

    def received(self):
        """`run` passes signals on in order, so no copy of an earlier signal can come after this one."""
        self.wrapper.send_signal(signal.SIGRTMAX)
        return sorted(map(int, iter(self.process.stdout.readline, f"{signal.SIGRTMAX:d}\n")))

    def end(self):
        self.wrapper.send_signal(signal.SIGPWR)
        return self.process.communicate(timeout=60)[0], self.process.returncode


@pytest.fixture
def lab(lab):
    lab.driver.set([Gpu(24576)])
    return lab


def test_each_signal_arrives_once(lab):
    run = Run(lab)
    names = "HUP INT QUIT TERM USR1 USR2 ALRM XCPU XFSZ PIPE WINCH URG PROF VTALRM RTMIN"
    numbers = sorted(signal.Signals[f"SIG{name}"] for name in names.split())

    for send in (os.kill, os.killpg):
        for number in numbers:
            send(run.wrapper.pid, number)
        assert run.received() == numbers, send

    for _ in range(5):
        os.killpg(run.wrapper.pid, signal.SIGUSR1)
        os.killpg(run.wrapper.pid, signal.SIGTERM)
        assert run.received() == [signal.SIGUSR1, signal.SIGTERM]
        # An earlier signal to the group must not hide this one.
        run.wrapper.terminate()
        assert run.received() == [signal.SIGTERM]

    # Slurm and systemd signal every process of a job by its PID.
    for process in (run.wrapper, *run.wrapper.children()):
        process.terminate()
    assert run.received() == [signal.SIGTERM]

    # `pkill -f count.py` would find these.
    for process in (run.wrapper, *run.wrapper.children()):
        if "count.py" in " ".join(process.cmdline()):
            process.send_signal(signal.SIGINT)
    assert run.received() == [signal.SIGINT]
    assert run.end() == ("", 3)


def test_the_two_signals_of_timeout_arrive_as_one(lab):
    run = Run(lab, before=(need("timeout"), "-s", "INT", "600"))

    run.process.send_signal(signal.SIGALRM)  # To `timeout`, this means that the time is up.

    assert run.process.stdout.readline() == f"{signal.SIGINT:d}\n"
    assert signal.SIGINT not in run.received()
    assert run.end()[1] == 124


def test_a_job_that_has_left_the_group_gets_the_signal_from_run(lab):
    run = Run(lab, "own-session")

    os.killpg(run.wrapper.pid, signal.SIGINT)

    assert (run.received(), run.end()) == ([signal.SIGINT], ("", 3))


def test_ctrl_z_stops_run_with_its_job_and_fg_continues_both(lab):
    command = GPUROOM, "run", "--", "sh", "-c", "echo $$; read status; exit $status"
    shell = lab.spawn(sys.executable, "-S", "-c", SHELL, *command, **PIPES)
    job = psutil.Process(int(shell.stdout.readline()))

    os.killpg(job.ppid(), signal.SIGTSTP)
    assert (shell.stdout.readline(), job.status()) == ("stopped\n", psutil.STATUS_STOPPED)
    os.killpg(job.ppid(), signal.SIGCONT)

    assert (shell.communicate("5\n", timeout=60)[0], shell.returncode) == ("", 5)


def test_a_signal_takes_a_waiting_pick_out_of_the_queue(lab):
    lab.driver.set([Gpu(24576, unlisted_mib=20000)])
    server = lab.server("up")
    server.gpus(1)
    plain, as_json = (lab.start("pick", "--mem", "20G", "--wait", *flags, **PIPES) for flags in ([], ["--json"]))
    eventually(lambda: all("Waiting" in pick.log.read_text() for pick in (plain, as_json)))
    assert len(server.get("claims")["claims"]) == 2

    plain.send_signal(signal.SIGTERM)
    as_json.send_signal(signal.SIGHUP)

    assert (plain.communicate(timeout=60)[0], plain.returncode) == ("-1\n", 143)
    assert (json.loads(as_json.communicate(timeout=60)[0])["cuda_visible_devices"], as_json.returncode) == ("-1", 129)
    assert server.get("claims")["claims"] == []
