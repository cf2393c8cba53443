"""How `run` and `why` come to see a job's error, and what the server is told about it."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from support.fakenvml import Gpu, Proc
from support.programs import eventually

# A job that is not Python. It prints its PID, then writes what it reads to stderr and fails.
SHELL_JOB = ["sh", "-c", "echo $$; cat >&2; exit 1"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def oom_error(asked="20.00", own="8.00", free="15.60", total="23.61"):
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {asked} GiB. GPU 0 has a total capacity of "
        f"{total} GiB of which {free} GiB is free. Including non-PyTorch memory, this process has {own} GiB memory in "
        f"use. Of the allocated memory {own} GiB is allocated by PyTorch, and 0 bytes is reserved by PyTorch but "
        "unallocated.\n"
    )


def card(*procs, unlisted_mib=0):
    return Gpu(24576, list(procs), unlisted_mib, reserved_mib=400)


@pytest.fixture
def lab(lab):
    lab.driver.set([card()])
    return lab


def why(lab, *arguments, **options):
    return json.loads(lab.run("why", "--json", *arguments, **options).stdout)


def run_seen(lab, mib, error="", command=SHELL_JOB):
    """Runs a job until the wrapper has seen its memory, which a warning about a briefly full GPU shows."""
    wrapper = lab.start("run", "--", *command, **PIPES)
    pid = int(wrapper.stdout.readline())
    lab.driver.set([card(Proc(pid, mib), unlisted_mib=24_170 - mib)])
    eventually(lambda: "near_oom" in wrapper.log.read_text())
    lab.driver.set([card(Proc(pid, mib))])
    wrapper.communicate(error, timeout=60)
    lab.driver.set([card()])
    return pid, wrapper.log.read_text()


def test_the_error_of_any_program_is_read_from_its_stderr_file(lab):
    _, said = run_seen(lab, 8192, oom_error())

    assert "out of memory on GPU 0, asking for 20.0 GiB. Verdict: too_big" in said
    assert "As it is, the job needs a larger GPU." in said
    assert why(lab)["verdict"] == "too_big"


def test_what_the_file_held_before_the_job_is_not_its_error(lab):
    (lab.folder / "shared.log").write_text(oom_error())
    with (lab.folder / "shared.log").open("a") as log:
        lab.start("run", "--", "false", stderr=log).wait()

    found = why(lab)
    assert (found["verdict"], "Its output holds no error that gpuroom knows." in found["evidence"]) == ("unknown", True)


def test_an_oom_in_the_file_is_mentioned_even_after_status_0(lab):
    lab.start("run", "--", "sh", "-c", 'echo "$0" >&2', oom_error()).wait()

    assert why(lab)["cause"] == "finished_after_error"


def test_a_job_that_could_not_open_a_full_gpu_is_told_who_holds_it(lab):
    wrapper, other = lab.start("run", "--", *SHELL_JOB, **PIPES), lab.job()
    wrapper.stdout.readline()
    lab.driver.set([card(Proc(other.pid, 24_100))])
    eventually(lambda: "near_oom" in wrapper.log.read_text())
    wrapper.communicate("RuntimeError: CUDA error: out of memory\n", timeout=60)

    found = why(lab)
    assert (found["verdict"], f"PID {other.pid}" in found["summary"]) == ("neighbour", True)


def test_an_error_in_a_pipe_is_not_seen_unless_the_probe_sees_it(lab):
    assert "verdict: unknown" in lab.run("run", "--", *SHELL_JOB, input=oom_error()).stderr
    assert "not seen" in why(lab)["summary"]

    (lab.folder / "train.py").write_text("config = {}\nconfig['labels']\n")
    lab.start("run", "--", sys.executable, "train.py", stderr=subprocess.DEVNULL).wait()
    found = why(lab)
    assert (found["verdict"], found["location"]["text"]) == ("not_memory", "config['labels']")
    assert found["summary"].endswith("The error at train.py:2 was: KeyError: labels")


@pytest.mark.parametrize(("mib", "advice"), [(8192, "ask for --mem 9G"), (22_000, "a whole GPU, with --exclusive")])
def test_the_advised_size_is_one_that_can_be_granted(lab, mib, advice):
    assert advice in run_seen(lab, mib, command=["sh", "-c", "echo $$; cat"])[1]


def test_a_job_on_a_gpu_that_it_was_not_given_is_recorded_and_told_so(lab):
    lab.driver.set([card(unlisted_mib=20_000), card()])
    server = lab.server("up")
    server.gpus(2)
    wrapper = lab.start("run", "--", *SHELL_JOB, **PIPES)
    pid = int(wrapper.stdout.readline())
    # The warning about the job's own GPU shows that the wrapper has read both.
    lab.driver.set([card(Proc(pid, 4096), unlisted_mib=20_000), card(unlisted_mib=24_170)])
    eventually(lambda: "near_oom" in wrapper.log.read_text())
    wrapper.communicate("", timeout=60)

    found = why(lab)
    assert (found["verdict"], found["ending"]["device"]["index"]) == ("wrong_gpu", 0)
    assert "It was given GPU 1, and it ran out of memory on GPU 0." in wrapper.log.read_text()
    assert "Do not set CUDA_VISIBLE_DEVICES" in found["suggestions"][0]


@pytest.mark.parametrize(("trap", "status"), [("", 138), ("trap 'exit 3' USR1;", 3), ("", 143)])
def test_a_signal_from_gpuroom_is_not_explained_as_an_oom(lab, trap, status):
    name, script = "SIGTERM" if status == 143 else "SIGUSR1", f"{trap} echo $$; while :; do sleep 0.1; done"
    wrapper = lab.start("run", "--on-near-oom", name, "--", "sh", "-c", script, **PIPES)
    lab.driver.set([card(Proc(int(wrapper.stdout.readline()), 24_100))])
    wrapper.wait(60)

    found = why(lab)
    assert (found["verdict"], found["exit_status"]) == ("not_memory", status)
    assert found["summary"].startswith(f"gpuroom sent {name} because the GPU was nearly full")
    assert ("no handler" in found["suggestions"][0]) == (not trap)


def test_a_log_is_joined_only_to_the_job_that_can_have_written_it(lab):
    first_pid, _ = run_seen(lab, 24_000)
    own_log = oom_error("1.00", "23.44", "0.17")
    (lab.folder / "own.log").write_text(own_log)
    run_seen(lab, 3000)
    lab.run("run", "--", "true")
    (lab.folder / "other.log").write_text(oom_error("1.00", "79.00", "0.17", "79.25"))
    (lab.folder / "old.log").write_text(own_log)
    os.utime(lab.folder / "old.log", (time.time() - 3600,) * 2)

    def joined_pid(log, **options):
        ending = why(lab, "--log", log, **options)["ending"]
        return ending and ending["process"]["identity"]["pid"]

    assert [joined_pid(name) for name in ("own.log", "other.log", "old.log")] == [first_pid, None, None]
    assert [joined_pid("-", input=text) for text in (own_log, "CUDA error: out of memory")] == [first_pid, None]
    assert "another job" in why(lab, first_pid, "--log", "other.log")["evidence"][-1]


def test_why_reads_the_stderr_file_of_a_job_that_was_not_wrapped(lab):
    server = lab.server("up")
    path = lab.folder / "nohup.out"

    def fail_with(error):
        with path.open("a") as file:
            job = lab.spawn(*SHELL_JOB, stderr=file, **PIPES)
        lab.driver.set([card(Proc(job.pid, 8192))])
        eventually(lambda: server.gpus()[0]["processes"][0]["user"])
        job.communicate(error)
        lab.driver.set([card()])
        eventually(lambda: server.get(f"processes?state=ended&pid={job.pid}")["processes"])
        return why(lab, job.pid)

    first = fail_with(oom_error())
    assert (first["requested_bytes"], first["evidence"][-1]) == (20 * 2**30, f"Its stderr was read from {path}.")
    assert fail_with("")["requested_bytes"] is None

    pid = first["ending"]["process"]["identity"]["pid"]
    os.utime(path, (time.time() + 600,) * 2)
    assert "has changed since" in why(lab, pid)["evidence"][-1]
    path.unlink()
    os.mkfifo(path)
    assert "not a regular file" in why(lab, pid)["evidence"][-1]


def fail_in_python(lab, server, before_the_end=lambda: None):
    """Returns the route of the job's post-mortem."""
    source = "import os\nprint(os.getpid(), flush=True)\ninput()\ndict(password='hunter2')['secret_labels']\n"
    (lab.folder / "private_script.py").write_text(source)
    wrapper = lab.start("run", "--", sys.executable, "private_script.py", **PIPES)
    lab.driver.set([card(Proc(int(wrapper.stdout.readline()), 8192))])
    (process,) = eventually(lambda: server.gpus()[0]["processes"])
    before_the_end()
    wrapper.communicate("\n", timeout=60)
    lab.driver.set([card()])
    return f"processes/{process['id']}/why"


@pytest.mark.parametrize("hidden_by", [None, "server", "agent"])
def test_source_lines_reach_the_server_as_command_lines_do(lab, hidden_by):
    (lab.folder / "admin.toml").write_text(f"[{hidden_by}]\nhide_commands = true\n" if hidden_by else "")
    server = lab.server("up", "--config", "admin.toml")
    server.gpus(1)
    route = fail_in_python(lab, server)

    found = eventually(lambda: (found := server.get(route))["ending"] and found)

    text = json.dumps(found)
    assert (found["cause"], "hunter2" in text) == ("other_error", False)
    assert ["private_script" in text, "secret_labels" in text, str(lab.folder) in text] == [hidden_by is None] * 3
    assert "private_script.py:4" in why(lab)["summary"]


def test_why_sends_an_outcome_that_the_agent_cannot_read(lab):
    server = lab.server("serve")
    lab.agent(os.uname().nodename, env={"GPUROOM_CLAIMS_DIR": str(lab.folder / "other-claims")})
    server.gpus(1)
    route = fail_in_python(lab, server, lambda: server.stop(signal.SIGKILL))
    server.start()
    assert eventually(lambda: (found := server.get(route))["ending"] and found)["exit_status"] is None

    lab.run("why")

    assert (server.get(route)["exit_status"], server.get(route)["cause"]) == (1, "other_error")
    assert list((lab.folder / "data/unsent").iterdir()) == []
