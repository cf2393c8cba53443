"""A queue that is stopped, killed or rebooted loses no job, and runs none twice."""

import contextlib
import os
import random
import signal
import sqlite3
import time

import psutil

from support.fakenvml import Gpu
from support.job_list import jobs, queue_processes, states, wait_for_all, wait_for_states
from support.programs import eventually

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB. GPU 0 has a total capacity of 24.00 GiB"


def kill_queue(lab, *, with_jobs=False):
    for queue in queue_processes(lab):
        with contextlib.suppress(psutil.NoSuchProcess):
            queue.suspend()
            for process in [queue, *(queue.children(recursive=True) if with_jobs else [])]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
    eventually(lambda: not queue_processes(lab))


def in_foreground(lab, held, names, *flags):
    (lab.folder / "sweep.txt").write_text(held.lines(*names))
    return lab.start("queue", "sweep.txt", *flags)


def test_after_a_reboot_the_running_jobs_are_marked_and_one_command_resumes(lab, held):
    held.queue("abcd", "--mem", "10G")
    held.started(2)

    kill_queue(lab, with_jobs=True)

    wait_for_states(lab, "interrupted", "interrupted", "waiting", "waiting")
    assert [job["exit_status"] for job in jobs(lab)] == [None] * 4
    assert "`gpuroom queue --resume` starts them" in lab.run("jobs").stdout
    assert "its end was not seen" in " ".join(lab.run("why", "j1").stdout.split())
    held.end(*"abcd")
    assert "2 jobs that a stop has interrupted" in lab.run("queue", "--resume").stderr
    assert sorted(held.started(4)) == list("abcd")
    assert lab.run("queue", "--resume").returncode == 1

    assert lab.run("rerun").returncode == 0
    assert sorted(held.started(6)[4:]) == ["a", "b"]
    assert [job["rerun_as"] for job in jobs(lab)[:3]] == ["j5", "j6", None]


def test_jobs_outlive_a_killed_queue_with_their_room_and_their_outcome(lab, held):
    lab.env["TMPDIR"] = str(lab.folder)
    held.queue("abc", "--mem", "10G")
    held.started(2)

    kill_queue(lab)

    assert (states(lab), lab.run("pick", "--mem", "10G").returncode) == (["running", "running", "waiting"], 4)
    held.end("a", script=f"echo '{OOM}' >&2; exit 1")
    wait_for_states(lab, "failed", "running", "waiting")
    assert (jobs(lab)[0]["outcome"], "asking for 3.0 GiB" in lab.run("why", "j1").stdout) == ("OOM", True)
    lab.run("queue", "--resume", "--detach")
    held.end("b", "c")
    assert [job["exit_status"] for job in wait_for_all(lab)] == [1, 0, 0]
    assert (sorted(held.started(3)), list(lab.folder.glob("gpuroom-probe-*"))) == (list("abc"), [])


def test_however_often_it_is_killed_no_job_is_lost_or_starts_twice(lab, held):
    names, chance = [str(number) for number in range(30)], random.Random(1)
    held.end(*names)
    held.queue(names, "--mem", "10G")
    while "waiting" in states(lab):
        seen = len(held.starts())
        eventually(lambda seen=seen: len(held.starts()) > seen or not queue_processes(lab))
        time.sleep(chance.uniform(0, 0.3))
        kill_queue(lab, with_jobs=chance.random() < 0.5)
        lab.run("queue", "--resume", "--detach")

    ended, started = wait_for_all(lab), [name for name, _, _ in held.starts()]
    assert len(started) == len(set(started))
    assert {job["state"] for job in ended} <= {"finished", "interrupted"}
    assert {name for name, job in zip(names, ended, strict=True) if job["state"] == "finished"} <= set(started)


def test_a_new_queue_does_not_start_the_jobs_of_a_killed_one(lab, held):
    held.queue("ab")
    held.started(1)
    kill_queue(lab, with_jobs=True)
    held.end("b", "c")

    assert "A stopped queue still has 1 waiting job" in held.queue("c")

    assert [job["state"] for job in wait_for_all(lab)] == ["interrupted", "waiting", "finished"]
    assert lab.run("cancel", "--stopped").stdout == "Cancelled j2.\n"


def test_a_queue_in_the_foreground_outlives_its_terminal(lab, held):
    queue = in_foreground(lab, held, "ab")
    held.started(1)

    os.killpg(queue.pid, signal.SIGHUP)

    held.end("a", "b")
    assert (queue.wait(60), states(lab)) == (0, ["finished", "finished"])


def test_ctrl_c_stops_that_command_s_jobs_and_those_that_were_added_go_on(lab, held):
    queue = in_foreground(lab, held, "ab")
    held.started(1)
    held.queue("c")

    os.killpg(queue.pid, signal.SIGINT)

    assert queue.wait(60) == -signal.SIGINT
    wait_for_states(lab, "interrupted", "waiting", "running")
    assert not psutil.pid_exists(held.pid("a"))
    lab.run("queue", "--resume", "--detach")
    held.end("b", "c")
    assert [job["state"] for job in wait_for_all(lab)] == ["interrupted", "finished", "finished"]


def test_sigterm_stops_the_whole_queue_and_sends_a_digest(lab, held, webhook):
    held.queue("ab", "--notify", f"json://127.0.0.1:{webhook.port}")
    held.started(1)

    queue_processes(lab)[0].terminate()

    assert [job["state"] for job in wait_for_all(lab)] == ["interrupted", "waiting"]
    (digest,) = webhook.bodies
    assert digest["title"].startswith("Your queue was stopped") and "--resume" in digest["message"]


def test_each_slurm_job_has_its_own_queue_and_a_resumed_one_gets_the_new_gpus(lab, held):
    first, second = ({"SLURM_JOB_ID": id, "CUDA_VISIBLE_DEVICES": gpu} for id, gpu in (("11", "0"), ("12", "1")))
    lab.driver.set([Gpu(24576)] * 2)
    held.queue("ab", env=first)
    held.queue("c", env=second)
    assert (sorted(held.started(2)), len(queue_processes(lab))) == (["a", "c"], 2)
    kill_queue(lab, with_jobs=True)

    lab.run("queue", "--resume", "--detach", env=second)

    assert (held.started(3)[-1], held.gpus("b")) == ("b", "1")


def test_while_the_list_cannot_be_written_no_job_starts_and_none_is_lost(lab, held):
    held.queue("ab")
    eventually(lambda: jobs(lab)[1]["outcome"] == "no room yet")
    (path,) = lab.folder.rglob("jobs.db")
    with contextlib.closing(sqlite3.connect(path, 30, isolation_level=None)) as database:
        database.execute("CREATE TRIGGER disk_full BEFORE UPDATE ON jobs BEGIN SELECT RAISE(ABORT, 'full'); END")
        held.end("a", "b")
        eventually(lambda: "keeps trying" in path.with_name("queue.log").read_text())
        assert held.started(1) == ["a"]
        database.execute("DROP TRIGGER disk_full")

    assert [job["state"] for job in wait_for_all(lab)] == ["finished", "finished"]
    assert held.started(2) == ["a", "b"]


def test_a_command_that_fails_does_not_lose_the_status_of_a_job_that_ended_unwatched(lab, held, webhook):
    held.queue("a", "--notify", f"json://127.0.0.1:{webhook.port}")
    held.started(1)
    kill_queue(lab)
    held.end("a", script="exit 3")
    eventually(lambda: next(lab.folder.rglob("j1.status")).read_text())
    assert lab.run("logs", "1").returncode == 1

    lab.run("queue", "--resume")

    assert [job["exit_status"] for job in jobs(lab)] == [3]
    assert [body["title"].partition(" on ")[0] for body in webhook.bodies] == ["Job j1 failed", "Your queue has ended"]


def test_a_job_that_outlives_its_queue_is_still_retried(lab, held):
    held.queue("a", "--mem", "4G", "--retry", "1")
    held.started(1)
    kill_queue(lab)
    figures = "of which 1.00 GiB is free. Including non-PyTorch memory, this process has 3.00 GiB memory in use."
    held.end("a", script=f"test $GPUROOM_ATTEMPT = 2 || {{ echo '{OOM} {figures}'; exit 1; }}")
    wait_for_states(lab, "waiting")

    assert lab.run("queue", "--resume").returncode == 0
    assert (jobs(lab)[0]["attempts"], "for 7.0 GiB on 1 GPU" in lab.run("logs", "j1").stdout) == (2, True)


def test_a_foreground_queue_says_why_it_stays_after_its_own_jobs(lab, held):
    queue = in_foreground(lab, held, "a")
    held.started(1)
    held.queue("b")
    assert "already running" in lab.run("queue", "--resume").stderr
    held.end("a")

    eventually(lambda: "It stays for those that were added" in queue.log.read_text())
    held.end("b", script="exit 1")
    assert (queue.wait(60), states(lab)) == (0, ["finished", "failed"])


def test_a_suspended_queue_is_named(lab, held):
    queue = in_foreground(lab, held, "a")
    held.started(1)
    while True:  # It must not be suspended in the middle of a transaction.
        queue.send_signal(signal.SIGSTOP)
        database = sqlite3.connect(next(lab.folder.rglob("jobs.db")), 1)
        with contextlib.closing(database), contextlib.suppress(sqlite3.OperationalError):
            database.execute("BEGIN IMMEDIATE")
            break
        queue.send_signal(signal.SIGCONT)
        time.sleep(0.1)
    assert f"kill -CONT {queue.pid}" in lab.run("jobs").stdout
