"""A job that dies of GPU memory is reported through the routes, and an alert that ends in a crash says so."""

import msgspec
import pytest

from gpuroom_core.alerts.thresholds import AlertPolicy, Thresholds
from gpuroom_core.units import GIB
from gpuroom_core.wire.api import JobLabel, Outcome
from gpuroom_core.wire.failure import Failure, SourceLine
from gpuroom_core.wire.run_facts import RunFacts
from gpuroom_service.settings import AlertRoute
from support.story import card, job

OOM = RunFacts(Failure("gpu_oom", "PyTorch", "", 0, 2 * GIB, location=SourceLine("train.py", 9)), uncaught=True)
ERROR = RunFacts(Failure("other_error", "Python", "KeyError: 'x'"), uncaught=True)


def leaking(pid=7, **identity):
    return job(pid, lambda at: 2000 + 40 * int(at), end=200, **identity)


@pytest.fixture
def story(tell, database_url, webhook):
    return tell(database_url, routes=(AlertRoute("webhook", webhook.url, repeat_s=600),))


def claim(story, user="trainer"):
    request = {"mem": "1G", "user": user, "pid": 1, "ttl_seconds": 3600}
    return story.call("POST", "claims", request).json


def finish(story, grant, state="failed", cause="leak", facts=OOM):
    label = JobLabel("n", ["0"], state, cause, "j4", "python train.py")
    body = msgspec.json.encode(Outcome("key", int(state != "finished"), 200.0, facts=facts, job=label))
    assert story.call("POST", f"claims/{grant['id']}/outcome", body, grant["secret"]).status == 204


def wrapped_leak(story, until_s):
    jobs = []
    story.add("n", card(10000, lambda at: jobs[0](at) if jobs else None))
    grant = claim(story)
    jobs.append(leaking(claim_id=grant["id"]))
    story.run(until_s)
    return grant


def summaries(webhook, kind, status="firing"):
    return [alert["annotations"]["summary"] for alert in webhook.alerts(kind) if alert["status"] == status]


def test_the_owner_of_an_unwrapped_job_is_told_once_and_gets_no_good_news(tell, webhook):
    url = f"json://127.0.0.1:{webhook.port}"
    route = AlertRoute("apprise", url, to_owner=True, repeat_s=300)
    story = tell(routes=(route,), owners={user: f"{url}/{user}" for user in ("trainer", "other")})
    story.add("n", card(10000, leaking()), card(10000, job(8, 4000, end=200, user="other")))
    story.run(199)
    told = len(webhook.bodies)

    story.run(10)
    story.restart()
    story.run(700, step_s=5)

    last = webhook.bodies[told:]
    assert {"[crashed] near_oom: n", "[warning] job_died: n"} <= {body["title"] for body in last}
    assert ({body["type"] for body in last}, set(webhook.paths)) == ({"failure"}, {"/trainer"})
    (death,) = [body["message"] for body in last if "job_died" in body["title"]]
    assert "(PID 7, user trainer) ended on a full GPU, on n GPU 0. Verdict: leak (low confidence)." in death
    assert death.startswith("[simulated]") and "may have ended normally" in death and "/#/process/" in death
    assert story.firing() == []


@pytest.mark.parametrize("outcome_at_s", [199, 202, 240])
def test_a_wrapped_job_is_reported_once_with_its_error_whichever_report_comes_first(story, webhook, outcome_at_s):
    grant = wrapped_leak(story, outcome_at_s)
    finish(story, grant)
    story.run(120)

    (death,) = summaries(webhook, "job_died")
    assert "Job j4 of trainer died, on n GPU 0. Verdict: leak (high confidence)." in death and "train.py:9" in death
    (end,) = [alert for alert in webhook.alerts("near_oom") if alert["status"] == "resolved"]
    assert end["annotations"]["crash"] == "leak" and "oom_in_seconds" not in end["annotations"]


@pytest.mark.parametrize(
    ("state", "cause", "facts", "said"),
    [
        ("finished", "finished", None, "full at its peak"),
        ("cancelled", "stopped", None, "full at its peak"),
        ("retried", "spike", OOM, "`--retry` starts it again."),
        ("failed", "other_error", ERROR, "crashed, on n GPU 0. Verdict: not_memory"),
    ],
)
def test_the_outcome_of_run_overrules_the_recording(story, webhook, state, cause, facts, said):
    grant = wrapped_leak(story, 202)
    finish(story, grant, state, cause, facts)
    story.run(120)

    (end,) = summaries(webhook, "near_oom", "resolved")
    assert (summaries(webhook, "job_died"), said in end) == ([], True), end


def test_a_job_whose_run_was_killed_is_reported_from_its_recording(story, webhook):
    wrapped_leak(story, 250)
    assert (summaries(webhook, "job_died"), "gpuroom_unsent_notices 0" in story.get("/metrics")) == ([], True)
    story.run(20)
    assert len(summaries(webhook, "job_died")) == 1


def test_the_ranks_of_one_job_are_one_death(story, webhook):
    story.add("n", *(card(10000, leaking(7 + rank, local_rank=rank, ancestors=(5,))) for rank in range(4)))
    story.run(220)
    assert len(summaries(webhook, "job_died")) == 1


def test_forty_deaths_of_one_user_are_a_few_messages_and_do_not_delay_another_user_s(tell, database_url, webhook):
    story = tell(database_url, routes=(AlertRoute("webhook", webhook.url),))
    story.add("n", card(10000))
    for user in [*["trainer"] * 40, "other"]:
        finish(story, claim(story, user), cause="did_not_fit")
        story.run(5)
    assert [alert["labels"]["user"] for alert in webhook.alerts()] == ["trainer"] * 3 + ["other"]

    story.run(1800, step_s=5)

    assert [len(body["alerts"]) for body in webhook.bodies] == [1, 1, 1, 1, 37]
    link = webhook.alerts()[0]["generatorURL"]
    assert story.get(f"runs/{link.rpartition('/#/run/')[2]}/why")["location"]["line"] == 9


@pytest.mark.parametrize("how", ["disabled", "silenced", "filtered"])
def test_it_can_be_turned_off_like_any_alert(tell, webhook, how):
    policy = AlertPolicy(Thresholds(disabled=("job_died",) if how == "disabled" else ()))
    route = AlertRoute("webhook", webhook.url, kinds=("near_oom",) if how == "filtered" else ())
    story = tell(routes=(route,), policy=policy)
    if how == "silenced":
        assert story.admin("POST", "silences", {"kind": "job_died", "user": "trainer"}).status == 201
    story.add("n", card(10000, leaking()))
    story.run(220)
    assert (summaries(webhook, "job_died"), len(summaries(webhook, "near_oom", "resolved"))) == ([], 1)


def test_hidden_commands_are_in_no_message_and_no_list(tell, webhook):
    story = tell(routes=(AlertRoute("webhook", webhook.url),), hide_commands=True)
    story.add("n", card(10000))
    finish(story, claim(story), cause="did_not_fit")
    story.run(5)
    assert len(webhook.bodies) == 1 and "train.py" not in str([webhook.bodies, story.get("jobs")])


def test_ended_jobs_are_listed_once_each_with_their_outcomes_and_in_pages(story):
    grant = wrapped_leak(story, 202)
    finish(story, grant)
    story.add("m", card(10000, job(9, 500, end=210, user="other")))
    story.run(15)
    finish(story, claim(story), cause="other_error", facts=ERROR)

    listed = story.get("jobs")["jobs"]

    assert [(each["state"], each["outcome"], bool(each["process"])) for each in listed] == [
        ("failed", "exit status 1, KeyError", False),
        (None, "the GPU had room", True),
        ("failed", "OOM: a leak at train.py:9", True),
    ]
    pages = [story.get(f"jobs?limit=2&offset={offset}") for offset in (0, 2)]
    assert ([each for page in pages for each in page["jobs"]], [page["next_offset"] for page in pages]) == (
        listed,
        [2, None],
    )
    assert story.get("jobs?user=other")["jobs"] == story.get("jobs?node=m&user=other")["jobs"] == [listed[1]]


def chat(webhook, **more):
    return AlertRoute("apprise", f"json://127.0.0.1:{webhook.port}", **more)


def test_an_old_crash_is_not_the_end_of_an_alert(tell, webhook):
    story = tell(routes=(chat(webhook, kinds=("near_oom",)),))
    small = job(7, lambda at: 100 + 4 * int(at), end=200, user="bo")
    story.add("n", card(10000, job(1, 4600, end=400), job(2, 4450, end=400, user="cy"), small))
    story.run(210)
    story.run(200, step_s=5)
    assert (webhook.bodies[-1]["title"], "PID 7" in webhook.bodies[-1]["message"]) == ("[resolved] near_oom: n", False)


def test_a_crash_beside_a_large_job_is_no_good_news(tell, webhook):
    url = f"json://127.0.0.1:{webhook.port}"
    story = tell(routes=(AlertRoute("apprise", url, to_owner=True),), owners={"bo": url + "/bo"})
    story.add("n", card(10000, job(1, 8800), job(7, lambda at: 200 + 5 * int(at), end=200, user="bo")))
    story.run(290)
    assert {"[warning] job_died: n", "[no longer sent] near_oom: n"} <= {body["title"] for body in webhook.bodies}
    assert "success" not in {body["type"] for body in webhook.bodies}
