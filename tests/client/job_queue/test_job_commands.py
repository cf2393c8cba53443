"""`jobs`, `logs`, `cancel`, `rerun` and `why ID`."""

import json
import signal
import subprocess

import psutil
import pytest

from gpuroom.jobs.records import ListedJob
from gpuroom.jobs.store import KEPT_S, JobStore
from support.job_list import jobs, states, wait_for_all, wait_for_states
from support.programs import eventually


def test_the_jobs_of_run_are_listed_while_they_wait_and_run_and_can_be_cancelled(lab, held):
    assert "You have no jobs here" in lab.run("jobs").stdout
    running = lab.start("run", "--", "sh", "-c", "sh job.sh a; true", "--api-key", "hunter2")
    held.started(1)
    assert lab.run("run", "--", "true").returncode == 4
    waiting = lab.start("run", "--wait", "--", "true")
    wait_for_states(lab, "running", "waiting")
    assert "hunter2" not in lab.run("jobs", "--json").stdout
    assert "has no log" in lab.run("logs", "j1").stderr

    assert lab.run("cancel", jobs(lab)[1]["id"], "J1").returncode == 0

    assert (running.wait(30), waiting.wait(30), states(lab)) == (-signal.SIGTERM, 143, ["cancelled"] * 2)
    assert not psutil.pid_exists(held.pid("a")) or psutil.Process(held.pid("a")).status() == "zombie"
    assert "keeps no environment" in lab.run("rerun", "j1").stderr


def test_the_job_of_a_killed_run_is_running_until_it_ends_and_leaves_no_folder(lab, held):
    run = lab.start("run", "--", "sh", "job.sh", "a", env={"TMPDIR": str(lab.folder)})
    wait_for_states(lab, "running")
    run.kill()
    run.wait()
    assert (states(lab), len(list(lab.folder.glob("gpuroom-probe-*")))) == (["running"], 1)

    held.end("a")

    wait_for_states(lab, "interrupted")
    assert list(lab.folder.glob("gpuroom-probe-*")) == []


def test_a_damaged_list_is_named_and_does_not_stop_a_run(lab):
    lab.run("run", "--", "true")
    (path,) = lab.folder.rglob("jobs.db")
    path.write_bytes(b"not a database" * 100)

    run, listing = lab.run("run", "--", "sh", "-c", "exit 3"), lab.run("jobs")

    assert (run.returncode, run.stderr.count("will not show this job")) == (3, 1)
    assert (listing.returncode, "it is damaged. Move its folder away" in listing.stderr) == (1, True)


def test_cancel_takes_a_job_out_of_the_line_and_kills_one_that_ignores_sigterm(lab, held):
    lab.run("queue", "-", "-d", input="trap '' TERM; setsid sh job.sh a; true\n")
    held.queue("bc")
    held.started(1)

    assert lab.run("cancel", "j2").stdout == "Cancelled j2.\n"
    assert lab.run("cancel", "j1", "--grace", "1s").stdout == "Cancelled j1.\n"

    assert (held.started(2), states(lab)) == (["a", "c"], ["cancelled", "cancelled", "running"])
    assert not psutil.pid_exists(held.pid("a")) or psutil.Process(held.pid("a")).status() == "zombie"
    assert "already ended" in lab.run("cancel", "j1").stderr
    assert lab.run("cancel", "--all").stdout == "Cancelled j3.\n"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [(["cancel", "j1", "2"], "Did you mean j2?"), (["cancel", "j1", "j9"], "no job j9"), (["why", "j9"], "no job j9")],
)
def test_a_wrong_id_is_an_error_and_changes_nothing(lab, held, arguments, said):
    held.queue("a")
    held.started(1)
    result = lab.run(*arguments)
    assert (result.returncode, said in result.stderr, states(lab)) == (1, True, ["running"])


def test_logs_follows_a_job_from_before_its_start_to_its_end(lab, held):
    held.queue("ab")
    follower = lab.start("logs", "j2", "-f", stdout=subprocess.PIPE)
    eventually(lambda: "has not started yet" in follower.log.read_text())
    assert "j2 is still waiting" in lab.run("why", "j2").stdout
    held.end("a")
    held.started(2)
    assert "j2 is still running" in lab.run("why", "j2").stdout

    held.end("b", script=r"printf 'last \377 words\n' >&2")

    output = follower.communicate(timeout=60)[0]
    assert (follower.returncode, b"job b has started\nlast \xff words\n" in output, b"job a" in output) == (
        0,
        True,
        False,
    )


def test_why_takes_an_id_and_reads_that_job_s_own_log(lab):
    errors = ("ValueError: first", "RuntimeError: DataLoader worker (pid 5) is killed by signal: Bus error.")
    lines = "".join(f"echo 'Traceback (most recent call last):'; echo '{error}'; exit 1\n" for error in errors)
    lab.run("queue", "-", "--detach", "--mem", "1G", input=lines)
    wait_for_all(lab)

    answers = [json.loads(lab.run("why", id, "--json").stdout) for id in ("j1", "j2")]

    assert [(each["cause"], each["exit_status"]) for each in answers] == [("other_error", 1), ("shared_memory", 1)]
    assert [job["outcome"] for job in jobs(lab)] == ["exit status 1, ValueError", "out of shared memory"]


def test_rerun_takes_the_failed_jobs_with_their_environment_and_new_flags(lab):
    lines = 'true\ntest -e mended && echo "$NOTE"\n'
    assert lab.run("queue", "-", "--mem", "1G", "--pack", input=lines, env={"NOTE": "kept"}).returncode == 1
    (lab.folder / "mended").touch()
    assert lab.run("rerun", "--mem", "100G").returncode == 4

    result = lab.run("rerun", "--mem", "2G", cwd="/")

    assert (result.returncode, "Queued the job j3, in place of j2." in result.stderr) == (0, True)
    log = lab.run("logs", "j3").stdout
    assert "for 2.0 GiB" in log and "\nkept\n" in log
    assert "no failed job" in lab.run("rerun").stderr
    assert [line.split()[0] for line in lab.run("jobs", "--failed").stdout.splitlines()[1:-2]] == ["j2"]


def test_a_command_stays_text_in_the_table(lab):
    lab.run("queue", "-", "-d", input="true '[red]\x1b[2J' --token hunter2\n")
    wait_for_all(lab)
    table = lab.run("jobs").stdout
    assert r"true '[red]\x1b[2J' --token ***" in table and "\x1b" not in table


def test_old_jobs_are_deleted_with_their_logs(tmp_path):
    store = JobStore(tmp_path / "jobs")
    with store.transaction() as tables:
        for ended_at in (1.0, 100.0, None):
            job = tables.add(ListedJob("true", "", 0, state="finished" if ended_at else "waiting", ended_at=ended_at))
            store.log_path(job.number).touch()
        store.prune(tables, KEPT_S + 50)
        assert [job.id for job in tables.all()] == ["j2", "j3"]
    assert sorted(path.name for path in store.folder.glob("*.log")) == ["j2.log", "j3.log"]


def test_a_long_list_is_cut_unless_all_is_given(lab, held):
    held.queue([str(number) for number in range(100)])
    held.started(1)
    short, full = lab.run("jobs").stdout, lab.run("jobs", "--all").stdout
    assert (short.count("job.sh"), full.count("job.sh"), len(jobs(lab))) == (41, 100, 100)
    assert "Jobs: 1 running, 99 waiting. `gpuroom jobs --all` also shows the other 59." in short


def test_rerun_takes_no_job_of_an_earlier_queue_and_none_twice(lab):
    lab.run("queue", "-", input="false\n")
    lab.run("queue", "-", input="true\n")
    assert "no failed job" in lab.run("rerun").stderr
    assert "Queued the job j3" in lab.run("rerun", "j1").stderr
    assert "already queued again, as j3" in lab.run("rerun", "j1").stderr


def test_an_unknown_error_is_quoted_and_a_leading_secret_hides_only_itself(lab):
    lab.run("queue", "-", input="API_KEY=hunter2 ls no-such-file\n")
    answer = json.loads(lab.run("why", "j1", "--json").stdout)
    assert "The last line of its output was: ls: cannot access" in answer["summary"]
    assert jobs(lab)[0]["short_command"] == "API_KEY=*** ls no-such-file"
