"""`gpuroom queue`: the order of its starts, its share of the GPUs, and what each job gets."""

import os
import stat
from pathlib import Path

import psutil
import pytest

from support.fakenvml import Gpu, Proc
from support.job_list import jobs, queue_processes, states, wait_for_all, wait_for_states
from support.lab import TOKENS
from support.programs import eventually


@pytest.mark.parametrize("with_server", [False, True])
def test_jobs_start_in_order_as_room_allows_and_more_can_be_added(lab, held, with_server):
    if with_server:
        lab.server("up").gpus(1)
    held.queue("abc", "--mem", "10G")
    assert "already running" in held.queue("d", "--mem", "1G")
    eventually(lambda: jobs(lab)[2]["outcome"] == "no room yet")
    # The small job would fit, but it is not its turn.
    assert states(lab) == ["running", "running", "waiting", "waiting"]
    assert [job["exit_status"] for job in jobs(lab)] == [None] * 4
    (queue,) = queue_processes(lab)
    assert sum("sampler" in " ".join(child.cmdline()) for child in queue.children()) == 1

    held.end("a", script="exit 3")
    assert sorted(held.started(4)) == list("abcd")
    held.end(*"bcd")

    ended = wait_for_all(lab)
    assert [(job["id"], job["state"], job["command"], job["exit_status"]) for job in ended] == [
        ("j1", "failed", "sh job.sh a", 3),
        *((f"j{number}", "finished", f"sh job.sh {name}", 0) for number, name in enumerate("bcd", 2)),
    ]
    assert [job["started_at"] for job in ended] == sorted(job["started_at"] for job in ended)
    assert list(lab.folder.rglob("*.claim1")) == list(lab.folder.rglob("*.status")) == []


def test_in_the_foreground_it_tells_of_each_job_and_its_status_says_if_all_finished(lab):
    good, bad = lab.run("queue", "-", input="true\necho out\n"), lab.run("queue", "-", input="true\nexit 7\n")

    assert (good.returncode, good.stdout, bad.returncode) == (0, "", 1)
    assert "j2 started on GPU 0: echo out" in good.stderr
    assert "(exit status 7, no error was seen)" in bad.stderr and "Jobs: 1 finished, 1 failed." in bad.stderr


def test_a_second_command_in_the_foreground_waits_for_its_own_jobs_only(lab, held):
    held.queue("a", "--mem", "1G")
    result = lab.run("queue", "-", "--mem", "1G", input="exit 2\n")
    assert (result.returncode, "j2 failed" in result.stderr, states(lab)) == (1, True, ["running", "failed"])


def test_commands_at_the_same_moment_share_one_queue(lab, held):
    for name in "abcd":
        (lab.folder / name).write_text(held.lines(name))
    commands = [lab.start("queue", name, "--detach", "--mem", "1G") for name in "abcd"]

    assert [command.wait(60) for command in commands] == [0] * 4
    assert (sorted(held.started(4)), len(queue_processes(lab))) == (list("abcd"), 1)


def test_each_job_keeps_the_folder_environment_and_umask_of_its_submission_in_private(lab, held):
    held.queue("a")
    (other := lab.folder / os.fsdecode(b"other \xff")).mkdir()
    line = 'echo "$API_KEY $GPUROOM_JOB $(umask)" > result; printenv RAW >> result; cat; echo error >&2\n'
    variables = {"API_KEY": "hunter2-secret", "RAW": os.fsdecode(b"\xfe")}
    assert lab.run("queue", "-", "-d", input=line, cwd=other, env=variables, umask=0o027).returncode == 0
    stored = (lab.folder / "data").rglob("*")
    assert {stat.S_IMODE(path.stat().st_mode) for path in stored} == {0o600, 0o700}
    (database,) = (lab.folder / "data").rglob("jobs.db")
    size_with_secret = len(database.read_bytes().strip(b"\0").replace(b"\0", b""))

    held.end("a")
    wait_for_all(lab)

    assert (other / "result").read_bytes() == b"hunter2-secret j2 0027\n\xfe\n"
    assert "error\n" in lab.run("logs", "j2").stdout
    # The environment is most of the database, and it is overwritten once no job needs it.
    assert len(database.read_bytes().replace(b"\0", b"")) < size_with_secret - len(str(lab.env))


def test_max_gpus_leaves_the_other_gpus_free_also_for_added_jobs(lab, held):
    lab.driver.set([Gpu(24576)] * 4)
    held.queue("abcde", "--mem", "10G", "--max-gpus", "2")
    assert "--max-gpus 2 applies" in held.queue("f", "--mem", "10G")
    eventually(lambda: jobs(lab)[4]["outcome"] == "no room yet within --max-gpus 2")

    assert sorted(gpus for _, gpus, _ in held.starts()) == ["2", "2", "3", "3"]
    assert lab.run("pick", "-n", "2", "--exclusive", "--no-claim").stdout == "0,1\n"
    held.end("a", "b")
    assert len(held.started(6)) == 6 and {held.gpus("e"), held.gpus("f")} <= {"2", "3"}


def test_max_gpus_holds_for_jobs_of_several_gpus(lab, held):
    lab.driver.set([Gpu(24576)] * 6)
    held.queue("abcd", "-n", "2", "--mem", "10G", "--max-gpus", "3")
    eventually(lambda: jobs(lab)[3]["outcome"] == "no room yet within --max-gpus 3")
    assert (len(held.started(3)), len({gpu for _, gpus, _ in held.starts() for gpu in gpus.split(",")})) == (3, 3)


@pytest.mark.parametrize("with_server", [False, True])
def test_a_long_queue_takes_turns_with_another_request(lab, held, with_server):
    if with_server:
        lab.server("up").gpus(1)
    held.queue("abcd", "--mem", "20G")
    eventually(lambda: jobs(lab)[1]["outcome"] == "no room yet")
    other = lab.start("run", "--mem", "20G", "--wait", "--", "sh", "job.sh", "x", env={"GPUROOM_DATA": "other"})
    eventually(lambda: "Waiting." in other.log.read_text())

    held.end(*"abcdx")

    assert held.started(5) == list("abxcd")


def test_each_job_s_memory_counts_against_its_own_claim_even_without_its_environment(lab):
    """Other users cannot read a job's GPUROOM_CLAIM, so they go by its ancestors."""
    server = lab.server("up")
    server.gpus(1)
    lines = "".join(f"echo $$ > pid-{name}; exec env -i sleep 600\n" for name in "ab")
    lab.run("queue", "-", "-d", "--mem", "8G", input=lines)
    pids = [eventually(lambda name=name: int((lab.folder / f"pid-{name}").read_text() or 0)) for name in "ab"]
    lab.driver.set([Gpu(24576, [Proc(pids[0], 7000), Proc(pids[1], 6000)])])

    eventually(lambda: sorted((c["used_bytes"] or 0) >> 20 for c in server.gpus()[0]["claims"]) == [6000, 7000])
    eventually(lambda: [(job["peak_bytes"] or 0) >> 20 for job in jobs(lab)] == [7000, 6000])


def test_the_queue_goes_on_when_the_server_goes_away(lab, held):
    server = lab.server("up")
    server.gpus(1)
    held.queue("abc", "--mem", "20G")
    held.started(1)
    eventually(lambda: list(lab.folder.rglob("*.server1")))
    server.stop()

    held.end(*"abc")

    assert [job["state"] for job in wait_for_all(lab, 120)] == ["finished"] * 3


def test_a_job_that_cannot_start_fails_alone(lab, held):
    held.queue("a")
    (gone := lab.folder / "gone").mkdir()
    lab.run("queue", "-", "-d", input="true\n", cwd=gone)
    gone.rmdir()
    held.queue("b")
    held.queue("c", "--wait", "1s")
    held.end("a")

    wait_for_states(lab, "finished", "failed", "running", "failed")
    assert [(job["exit_status"], job["outcome"]) for job in jobs(lab)[1::2]] == [
        (126, "its folder cannot be entered"),
        (4, "no room within its --wait"),
    ]


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (["--mem", "100G"], 4, "can never fit"),
        (["-n", "2", "--max-gpus", "1"], 1, "--max-gpus must be at least 2"),
        (["--no-claim"], 1, "Remove --no-claim"),
        (["--notify", "https://127.0.0.1/hook"], 1, "jsons://HOST/PATH"),
        (["--", "python", "train.py"], 2, "`queue` takes a file"),
        (["--resume"], 1, "Give it no file"),
    ],
)
def test_a_mistake_in_the_flags_queues_nothing(lab, flags, status, said):
    result = lab.run("queue", "-", "-d", *flags, input="true\n")
    assert (result.returncode, said in result.stderr, jobs(lab)) == (status, True, []), result.stderr


def test_the_signal_of_on_near_oom_reaches_the_program_and_not_its_shell(lab):
    program = "trap 'echo saved; exit 0' USR1; echo $$ > pid; while :; do sleep 0.05; done"
    (lab.folder / "program.sh").write_text(program)
    lab.run("queue", "-", "-d", "--on-near-oom", "USR1", input="sh program.sh; echo after\n")
    pid = eventually(lambda: int((lab.folder / "pid").read_text() or 0))

    lab.driver.set([Gpu(24576, [Proc(pid, 24500, sm=90)], util=90)])

    (job,) = wait_for_all(lab)
    assert (job["state"], "saved\nafter\n" in Path(job["log"]).read_text()) == ("finished", True)
    assert not psutil.pid_exists(pid)


def test_a_program_in_the_background_keeps_the_job_s_room(lab, held):
    lab.run("queue", "-", "-d", input="nohup sh job.sh a > a.log & echo $! > pid\nsh job.sh b\n")
    lab.driver.set([Gpu(24576, [Proc(held.pid("a"), 2000)])])
    eventually(lambda: jobs(lab)[0]["peak_bytes"])
    assert states(lab) == ["running", "waiting"]

    held.end("a")
    lab.driver.set([Gpu(24576)])

    wait_for_states(lab, "finished", "running")


def test_tee_does_not_hide_a_failure_and_other_pipes_work_as_in_a_shell(lab):
    lab.run("queue", "-", input="sh -c 'exit 3' 2>&1 | tee log || exit\nyes | head -1\n")
    assert [job["exit_status"] for job in jobs(lab)] == [3, 0]


def test_a_submission_that_the_server_refuses_does_not_block_the_others(lab, held):
    server = lab.server("up", "--access", "token")
    eventually(lambda: server.call("GET", "gpus", token=TOKENS["user"]).json["gpus"])
    token = lab.run("token", "create", "short-lived", "--role", "user").stdout.strip()
    held.queue("a", env={"GPUROOM_TOKEN": TOKENS["user"]})
    held.queue("b", env={"GPUROOM_TOKEN": TOKENS["user"]})
    held.queue("c", env={"GPUROOM_TOKEN": token})
    held.queue("d", env={"GPUROOM_TOKEN": TOKENS["user"]})
    lab.run("token", "revoke", "short-lived")

    held.end("a", "b")

    wait_for_states(lab, "finished", "finished", "waiting", "running")
    eventually(lambda: "cannot start j3 now" in lab.run("jobs").stdout)


def test_a_command_keeps_its_bytes_in_an_ascii_locale(lab):
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (lab.folder / "sweep.txt").write_bytes("echo größe → > result\n".encode())
    lab.run("queue", "sweep.txt", "-d", env=ascii_locale)
    wait_for_all(lab)
    assert (lab.folder / "result").read_bytes() == "größe →\n".encode()
    assert "finished" in lab.run("jobs", env=ascii_locale).stdout
