import json
import os
import pty
import signal
import subprocess
import sys
from collections import Counter

import pytest

from gpuroom_core.units import GIB
from support.fakenvml import Gpu, Proc
from support.lab import GPUROOM
from support.programs import eventually

# Prints its PID, counts the signals that it gets, and exits with the status that it reads.
JOB = """
import os, select, signal, sys
for number in (signal.SIGINT, signal.SIGUSR1):
    signal.signal(number, lambda number, _: os.write(1, f"got {signal.Signals(number).name}\\n".encode()))
print(os.getpid(), flush=True)
# Python would not handle a signal that comes just before a read until the read returns.
while not select.select([0], [], [], 0.1)[0]:
    pass
sys.exit(int(input()))
"""


class Run:
    def __init__(self, lab, *flags, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.wrapper = lab.start("run", *flags, "--", sys.executable, "-c", JOB, **pipes, **options)
        self.pid = int(self.wrapper.stdout.readline())

    def said(self):
        return self.wrapper.log.read_text()

    def end(self, status=0):
        self.output = self.wrapper.communicate(f"{status}\n", timeout=60)[0]
        return self.wrapper.returncode


@pytest.fixture
def lab(lab):
    lab.driver.set([Gpu(24576)])
    return lab


def test_input_output_and_status_pass_through(lab):
    result = lab.run("run", "sh", "-c", "cat; echo $1 >&2; exit 7", "sh", "--mem", input="only this")
    assert (result.returncode, result.stdout, "\n--mem\n" in result.stderr) == (7, "only this", True)
    assert lab.run("run", "--", "sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM
    assert lab.run("run", "--", "no-such-program").returncode == 127
    assert lab.run("run", "--", "/dev/null").returncode == 126
    (lab.folder / "script").write_text("yes | head -1")
    (lab.folder / "script").chmod(0o755)
    plain = lab.run("run", "--", "./script")
    assert (plain.stdout, "Broken pipe" in plain.stderr) == ("y\n", False)


def test_signals_reach_the_job_and_the_claim_ends_with_it(lab):
    server = lab.server("up")
    server.gpus(1)
    run = Run(lab, "--mem", "10G")
    assert server.gpus()[0]["claimed_bytes"] == 10 * GIB
    run.wrapper.send_signal(signal.SIGUSR1)
    assert run.wrapper.stdout.readline() == "got SIGUSR1\n"
    run.wrapper.terminate()
    assert (run.wrapper.wait(), server.gpus()[0]["claimed_bytes"]) == (-signal.SIGTERM, 0)


def test_the_job_has_the_terminal_and_gets_ctrl_c_once(lab):
    master, terminal = pty.openpty()
    command = (
        "setsid",
        "--ctty",
        "--wait",
        GPUROOM,
        "run",
        "--",
        sys.executable,
        "-c",
        f"assert open('/dev/tty').isatty()\n{JOB}",
    )
    wrapper = lab.spawn(*command, stdin=terminal, stdout=subprocess.PIPE, text=True)
    assert wrapper.stdout.readline().strip().isdecimal()
    os.write(master, b"\x03")
    assert wrapper.stdout.readline() == "got SIGINT\n"
    os.write(master, b"5\n")
    assert (wrapper.communicate()[0], wrapper.returncode) == ("", 5)


def test_a_killed_wrapper_leaves_the_job_running_and_its_claim_lasts_as_long_as_the_job(lab):
    server = lab.server("up")
    server.gpus(1)
    run = Run(lab, "--mem", "10G")
    run.wrapper.kill()
    run.wrapper.wait()
    os.kill(run.pid, signal.SIGUSR1)
    assert run.wrapper.stdout.readline() == "got SIGUSR1\n"
    assert lab.run("pick", "--mem", "20G", "--no-claim").returncode == 4
    run.end()
    eventually(lambda: server.get("claims")["claims"] == [], 60)


def test_a_claim_survives_a_server_crash_and_nothing_counts_twice(lab):
    server = lab.server("up")
    server.gpus(1)
    run = Run(lab, "--mem", "10G")
    room_bytes = server.gpus()[0]["room_bytes"]
    server.stop(signal.SIGKILL)
    eventually(lambda: "the job goes on" in run.said())
    lab.driver.set([Gpu(24576, [Proc(run.pid, 8192)])])
    server.start()

    gpu = eventually(lambda: (gpu := server.gpus()[0])["processes"] and gpu)
    assert (gpu["room_bytes"], gpu["claims"][0]["used_bytes"]) == (room_bytes, 8 * GIB)
    assert run.end() == 0
    assert "peak was 8.0 GiB. Next time ask for --mem 9G" in run.said()


@pytest.mark.parametrize("with_server", [True, False])
def test_a_job_is_warned_signalled_explained_and_then_sized(lab, with_server):
    if with_server:
        lab.server("up").gpus(1)
    first = Run(lab, "--mem", "auto", "--on-near-oom", "usr1")
    assert "takes a whole GPU" in first.said()
    lab.driver.set([Gpu(24576, [Proc(first.pid, 24500, sm=90)], util=90)])
    assert first.wrapper.stdout.readline() == "got SIGUSR1\n"
    assert f"near_oom (warning): {os.uname().nodename} GPU 0 is 100% full" in first.said()
    assert first.end(1) == 1
    assert "gpuroom sent SIGUSR1 because the GPU was nearly full" in first.said()
    why = json.loads(lab.run("why", "--json").stdout)
    assert (why["verdict"], why["exit_status"], why["ending"]["process"]["identity"]["pid"]) == (
        "not_memory",
        1,
        first.pid,
    )

    # In another folder it is another command.
    lab.driver.set([Gpu(24576)])
    (lab.folder / "other").mkdir()

    def run_to_a_peak(data):
        run = Run(
            lab, "--mem", "auto", "--wait", cwd=lab.folder / "other", env={"GPUROOM_DATA": str(lab.folder / data)}
        )
        # A neighbour fills the card, since a warning is the only sign that the wrapper has seen the job's memory.
        lab.driver.set([Gpu(24576, [Proc(run.pid, 5000)], unlisted_mib=17500)])
        eventually(lambda: "near_oom" in run.said())
        lab.driver.set([Gpu(24576)])
        assert run.end() == 0
        return run.said()

    said = [run_to_a_peak(data) for data in ("data", "elsewhere" if with_server else "data")]
    assert "takes a whole GPU" in said[0]
    assert "earlier runs peaked at 4.9 GiB, so it asks for 5.5G" in said[1]
    assert json.loads(lab.run("why", "--json").stdout)["verdict"] == "not_memory"


@pytest.mark.parametrize(("with_server", "count"), [(True, 40), (False, 12)])
def test_a_sweep_waits_in_the_queue_and_never_overbooks(lab, with_server, count):
    lab.driver.set([Gpu(24576)] * 4)
    if with_server:
        lab.server("up").gpus(4)
    note = 'echo "$CUDA_VISIBLE_DEVICES {}" >> ledger'
    script = f"{note.format(1)}; until [ -e go ]; do sleep 0.2; done; {note.format(-1)}"
    runs = [lab.start("run", "--wait", "--mem", "10G", "--", "sh", "-c", script) for _ in range(count)]
    eventually(lambda: sum("Waiting. No room for 10.0 GiB" in run.log.read_text() for run in runs) == count - 8, 120)
    # A launch holds its claim some time before its job starts.
    eventually(lambda: len((lab.folder / "ledger").read_text().splitlines()) >= 8, 120)
    (lab.folder / "go").touch()

    assert [run.wait(120) for run in runs] == [0] * count, [run.log.read_text() for run in runs]
    running, most = Counter(), 0
    for gpu, change in map(str.split, (lab.folder / "ledger").read_text().splitlines()):
        running[gpu] += int(change)
        most = max(most, running[gpu])
    assert (most, len(running)) == (2, 4)


def test_waiting_ends_on_time_on_a_signal_or_at_once_if_the_request_can_never_fit(lab):
    lab.driver.set([Gpu(81559, unlisted_mib=70000)])
    server = lab.server("up")
    server.gpus(1)

    hopeless, brief = (
        lab.run("run", "--wait", *flags, "--", "echo", "ran") for flags in (["--mem", "80G"], ["1s", "--mem", "20G"])
    )
    assert (hopeless.returncode, hopeless.stdout, "--exclusive" in hopeless.stderr) == (4, "", True)
    assert (brief.returncode, brief.stdout, "Gave up" in brief.stderr) == (4, "", True)
    waiting = lab.start("run", "--mem", "20G", "--wait", "--", "true")
    eventually(lambda: "Waiting" in waiting.log.read_text())
    assert "Waiting for room" in lab.run("status").stdout
    waiting.terminate()
    waiting.wait()
    assert server.get("claims")["claims"] == []


def test_a_log_is_explained_with_no_server_and_no_record(lab):
    lab.driver.set([Gpu(12189, [Proc(lab.job().pid, 12097)]), Gpu(12189)])
    log = "MXNetError: [10:00:00] src/storage/./pooled_storage_manager.h:108: cudaMalloc failed: out of memory\n"
    (lab.folder / "job.log").write_text(log)

    assert json.loads(lab.run("why", "--log", "job.log", "--json").stdout)["verdict"] == "wrong_gpu"
    assert "wrong_gpu" in lab.run("why", "--log", "-", input="CUDA error: invalid device ordinal").stdout
    assert "no record" in lab.run("why").stderr
