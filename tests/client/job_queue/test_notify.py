"""`--notify`, with the real Apprise and a local receiver."""

import json
import subprocess

import pytest

from gpuroom.jobs.records import ListedJob
from gpuroom.notify.reporting import likeness, why_not_sent
from gpuroom.notify.texts import describe_failure, describe_queue_end
from support.fakenvml import Gpu, Proc
from support.job_list import wait_for_all
from support.programs import eventually
from support.story import card, job

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB. GPU 0 has a total capacity of 24.00 GiB"


@pytest.fixture
def url(webhook):
    return f"json://127.0.0.1:{webhook.port}/secret-path"


def titles(webhook):
    return [body["title"].partition(" on ")[0] for body in webhook.bodies]


def test_forty_like_failures_are_one_message_and_the_digest_counts_them(lab, webhook, url):
    lines = ["true", *(f"exit 3 # seed {seed}" for seed in range(40)), f"echo '{OOM}'; exit 1", "true"]
    lab.run("queue", "-", "--mem", "12G", "--notify", url, input="\n".join(lines))

    assert titles(webhook) == ["Job j2 failed", "Job j42 failed", "Your queue has ended"]
    oom, digest = (body["message"] for body in webhook.bodies[1:])
    assert "Out of memory on GPU 0, asking for 3.0 GiB." in oom
    assert "2 finished, 41 failed.\n40 × exit status 3, no error was seen: j2, j3, " in digest
    assert "and 34 more\n1 × OOM: j42\n" in digest


def test_a_queue_of_successes_sends_one_digest_also_for_added_jobs(lab, held, webhook, url):
    held.queue("a", "--notify", url)
    held.queue("bc")
    lab.run("cancel", "j3")
    held.end("a", "b")
    wait_for_all(lab)
    assert [(body["type"], body["title"].partition(": ")[2]) for body in webhook.bodies] == [
        ("success", "2 finished, 1 cancelled")
    ]


def test_run_takes_the_url_from_the_config_and_separate_runs_do_not_repeat_a_failure(lab, webhook, url):
    (config := lab.folder / ".config/gpuroom/config.toml").parent.mkdir(parents=True)
    config.write_text(f'[run]\nnotify = "{url}"\n')

    def run(script, *flags):
        return lab.run("run", *flags, "--", "sh", "-c", script, "@everyone", "--api-key", "hunter2")

    results = [run("true"), run("exit 3"), run("exit 3"), run("exit 4", "--no-notify"), run("kill -INT $$")]

    assert [result.returncode for result in results] == [0, 3, 3, 4, -2]
    assert titles(webhook) == ["Job j2 failed"]
    assert "a failure like it was reported" in results[2].stderr
    assert "@\u200beveryone --api-key ***" in webhook.bodies[0]["message"]


def test_only_the_last_attempt_sends_a_message(lab, webhook, url):
    figures = "of which 1.00 GiB is free. Including non-PyTorch memory, this process has 3.00 GiB memory in use."
    line = f"test $GPUROOM_ATTEMPT = 2 || {{ echo '{OOM} {figures}'; exit 1; }}"
    result = lab.run("queue", "-", "--mem", "4G", "--retry", "1", "--notify", url, input=line)
    assert (result.returncode, "j1 waits for attempt 2" in result.stderr) == (0, True)
    assert titles(webhook) == ["Your queue has ended"]


def test_a_message_that_fails_is_shown_without_its_url_and_the_next_like_it_is_sent(lab, webhook, url):
    webhook.status = 500
    result = lab.run("run", "--notify", url, "--", "sh", "-c", "exit 3")
    listing = lab.run("jobs").stdout
    assert (result.returncode, "was not sent" in result.stderr, "was not sent" in listing) == (3, True, True)
    assert "secret-path" not in result.stderr + listing

    webhook.status = 200
    lab.run("run", "--notify", url, "--", "sh", "-c", "exit 3")
    assert (titles(webhook), "was not sent" in lab.run("jobs").stdout) == (["Job j2 failed"], False)


def test_when_a_failure_counts_as_already_told():
    def failed(command, outcome="ValueError"):
        return ListedJob(command, "", submitted_at=10_000, outcome=outcome)

    own = failed("python run1.py --lr 1")
    unlike = [(likeness(each), 10_001) for each in (failed("python other.py"), failed(own.command, "KeyError"))]
    assert why_not_sent(own, [(likeness(own), 9399), *unlike], 50_000) is None
    assert "like it" in why_not_sent(own, [(likeness(failed("python run2.py --amp")), 9400)], 50_000)
    others = [(f"error {number}", 49_000) for number in range(10)]
    assert (why_not_sent(own, others, 52_600), "10 failures" in why_not_sent(own, others, 52_599)) == (None, True)


def test_the_longest_messages_fit_discord():
    fields = {"state": "failed", "summary": "s" * 5000, "ended_at": 1.0, "gpus": {str(n): str(n) for n in range(16)}}
    failed = [ListedJob("c" * 5000, "", 0, 10**6 + n, outcome=f"{n % 50} {'o' * 200}", **fields) for n in range(5000)]
    for message in (describe_failure(failed[0], "n" * 253), describe_queue_end(failed, "n" * 253)):
        assert len(message.title) + len(message.body) < 2000


@pytest.mark.parametrize(("last_words", "sent"), [(f"echo '{OOM}' >&2; exit 1", 1), ("exit 0", 0)])
@pytest.mark.parametrize("with_server", [False, True])
def test_why_follows_a_process_that_gpuroom_did_not_start(lab, held, webhook, url, last_words, sent, with_server):
    if with_server:
        lab.server("up").gpus(1)
    # The outer shell collects the status at once, as a user's shell does.
    lab.spawn("sh", "-c", "sh job.sh a; true")
    lab.driver.set([Gpu(24576, [Proc(pid := held.pid("a"), 22000)])])
    follower = lab.start("why", "--follow", pid, "--json", "--notify", url, stdout=subprocess.PIPE)
    eventually(lambda: f"Waiting for PID {pid} to end." in follower.log.read_text())

    held.end("a", script=last_words)
    lab.driver.set([Gpu(24576)])

    answer = json.loads(follower.communicate(timeout=60)[0])
    assert (follower.returncode, titles(webhook)) == (0, [f"PID {pid} has ended"] * sent)
    assert (answer["requested_bytes"] == 3 * 2**30) == bool(sent)


def test_why_follows_a_queued_job(lab, held, webhook, url):
    held.queue("a")
    follower = lab.start("why", "-f", "j1", "--notify", url)
    eventually(lambda: "Waiting for j1 to end." in follower.log.read_text())
    held.end("a", script="kill -9 $$")
    assert (follower.wait(60), titles(webhook), "SIGKILL" in follower.log.read_text()) == (0, ["Job j1 failed"], True)


def test_why_follows_a_process_on_another_node_through_the_server(lab, tell, webhook, url):
    story = tell()
    story.add("far", card(10000, job(7, lambda at: 2000 + 40 * int(at), end=200)))
    story.run(190)
    follower = lab.start("why", "-f", 7, "--node", "far", "--notify", url, "--url", story.settings.own_url)
    eventually(lambda: "Waiting for 7 to end." in follower.log.read_text())

    story.run(20)

    assert (follower.wait(60), "Verdict: leak" in follower.log.read_text()) == (0, True)
    assert [body["title"] for body in webhook.bodies] == ["Job 7 has ended on far: perhaps OOM: a leak"]
    assert "[simulated]" in webhook.bodies[0]["message"]
