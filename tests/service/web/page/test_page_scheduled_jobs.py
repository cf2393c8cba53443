"""The report on a Slurm job or a pod, the ways to it, and the usage of allocated GPUs."""

import re
from dataclasses import replace

import msgspec
import pytest
from playwright.sync_api import expect

from gpuroom_agent.sources.simulation.source import SimulatedJob
from gpuroom_core.wire.alert_api import AlertView
from gpuroom_core.wire.api import to_datetime
from gpuroom_core.wire.report import JobExit, ScheduledJob
from gpuroom_service.notify.notification import link
from support.page_steps import figure, rows
from support.story import card, job

# One worker for all of these, so that they share a browser.
pytestmark = pytest.mark.xdist_group(__name__)

MARKUP = "<img src=x><b>"
FINETUNE = ScheduledJob("77", account="speech-lab", user="trainer", name="finetune")
POD = ScheduledJob(namespace="vision", pod="eval-0")


def given(to, *processes, end=float("inf"), exit_status=0, total_mib=81920):
    scheduled = SimulatedJob(to, JobExit(exit_status=exit_status))
    return replace(card(total_mib, *processes), scheduler=lambda at: scheduled if at < end else None)


def refresh(page, story):
    """Returns when the page has loaded at the story's time, which must have moved by a multiple of 10 s."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("#pulse")).to_contain_text(f"Live {to_datetime(story.now):%H:%M:%S}"[:-1])


@pytest.fixture
def half_idle(tell):
    """For an hour, a Slurm job has worked on one of its two GPUs, and a pod on its only one."""
    story = tell()
    in_pod = job(2, 4096, namespace="vision", pod="eval-0")
    story.add("n", given(FINETUNE, job(1, 8192, slurm_job="77")), given(FINETUNE), given(POD, in_pod), card())
    story.run(3600, step_s=30)
    return story


def test_a_report_covers_all_nodes_and_ranks_and_names_the_gpu_that_was_never_used(tell, visit):
    story = tell()
    for node, mib in (("a", 8192), ("b", 10240)):
        rank = job(1, mib, end=600, slurm_job="77", local_rank=0)
        story.add(node, given(FINETUNE, rank, end=600), *[given(FINETUNE, end=600)] * (node == "b"))
    story.run(700, step_s=5)
    page = visit(story.settings.own_url, "/#/job/77")

    expect(page.get_by_role("heading", level=1)).to_have_text("Slurm job 77 (finetune)")
    expect(page.locator(".job-state")).to_have_text("finished")
    expect(page.locator(".figures .value")).to_have_text(["10 min", "3", "1", "10.0 GiB", re.compile("5[01]%")])
    expect(page.locator(".problem")).to_have_text("It did no work on b GPU 1.")
    expect(rows(page, "GPUs").last.locator("td")).to_have_text(
        ["b GPU 1", "–", "80.0 GiB", "0%", "10 min", "never opened"]
    )
    expect(rows(page, "Processes").locator("td:nth-child(3)")).to_have_text(["a GPU 0", "b GPU 0"])
    advice = [line.replace("`", "") for line in story.get("jobs/77")["advice"]]
    assert advice
    expect(page.locator(".panel", has_text="Next time").locator("li")).to_have_text(advice)
    page.locator(".chart").hover()
    expect(page.locator(".tip")).to_contain_text("Utilisation: 51%")


def test_a_job_that_ran_out_of_memory_links_to_its_post_mortem(tell, visit):
    story = tell()
    climbing = job(7, lambda at: min(7900, 3000 + 4 * at), end=1230, slurm_job="77")
    story.add("n", given(FINETUNE, climbing, end=1235, exit_status=1, total_mib=8192))
    story.run(1320, step_s=5)
    page = visit(story.settings.own_url, "/#/job/77")

    expect(page.locator(".job-state .critical")).to_have_text("failed")
    page.get_by_role("link", name="See the post-mortem").click()
    expect(page.locator(".verdict h2")).to_contain_text("memory leak")
    page.get_by_role("link", name="Slurm 77").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Slurm job 77 (finetune)")


def test_a_running_job_is_asked_for_rarely_and_one_that_has_ended_no_more(tell, visit):
    story = tell()
    story.add("n", given(FINETUNE, job(1, 8192, end=300, slurm_job="77"), end=300))
    story.run(120, step_s=5)
    page, asked = visit(story.settings.own_url, "/#/alerts"), []
    page.on("request", lambda request: "/jobs/77" in request.url and asked.append(request.url))
    page.goto(f"{story.settings.own_url}/#/job/77")
    expect(page.locator(".job-state")).to_have_text("running")
    story.now += 10
    refresh(page, story)
    assert len(asked) == 1

    story.run(900, step_s=10)
    refresh(page, story)
    expect(page.locator(".job-state")).to_have_text("finished")
    asked.clear()
    story.now += 7200
    refresh(page, story)
    assert asked == []


def test_a_job_whose_node_is_silent_is_not_shown_as_running(half_idle, visit):
    half_idle.now += 600
    page = visit(half_idle.settings.own_url, "/#/job/77")

    expect(page.locator(".job-state")).to_contain_text("state unknown no report about it for")
    expect(figure(page, "Seen for")).to_have_text("60 min")


def test_a_thousand_gpus_are_shown_in_pages_and_the_unused_one_is_found(tell, visit):
    story = tell()
    for number in range(32):
        ranks = [job(rank + 1, 8192, slurm_job="77", local_rank=rank) for rank in range(32)]
        gpus = [given(FINETUNE, rank) for rank in ranks]
        story.add(f"n{number:02}", *gpus[:-1], given(FINETUNE) if number == 20 else gpus[-1])
    story.run(180, step_s=60)
    page = visit(story.settings.own_url, "/#/job/77")
    gpus = page.get_by_role("region", name="GPUs")

    expect(gpus).to_contain_text("1 to 32 of 1,024")
    expect(page.locator("tbody tr")).to_have_count(64)
    gpus.get_by_role("button", name="Next").click()
    # Playwright runs this handler only inside its own calls, so requests wait during the story's step. Otherwise the
    # page could fetch the report when only some nodes have reported, and keep it, because the clock then stands still.
    page.route("**/api/**", lambda route: route.continue_())
    story.run(60, step_s=60)
    refresh(page, story)
    expect(figure(page, "Has run for")).to_have_text("4 min")
    expect(rows(page, "GPUs").first).to_contain_text("n01 GPU 0")
    gpus.get_by_role("button", name="Unused").click()
    expect(rows(page, "GPUs").locator("a")).to_have_text(["n20 GPU 31"])


def test_an_array_lists_its_tasks_and_finds_the_one_that_failed(tell, visit):
    story = tell()
    tasks = [ScheduledJob(str(100 + number), f"90_{number}") for number in range(40)]
    story.add("n", *(given(task, end=60, exit_status=int(task.id == "90_37")) for task in tasks))
    story.run(120, step_s=10)
    page = visit(story.settings.own_url, "/#/job/90")

    expect(page.locator(".job-state")).to_have_text("failed 39 finished, 1 failed")
    expect(rows(page, "Tasks")).to_have_count(32)
    page.get_by_role("button", name="Went wrong").click()
    rows(page, "Tasks").get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Slurm job 90_37")


def test_the_jobs_view_opens_a_job_by_its_id_and_an_unknown_id_gets_the_servers_message(half_idle, visit):
    page = visit(half_idle.settings.own_url, "/#/jobs")
    expect(rows(page, "Slurm jobs and pods").locator("a")).to_have_text(["77", "vision/eval-0"])
    page.get_by_label("User").fill("nobody")
    expect(page.get_by_role("region", name="Slurm jobs and pods")).to_be_hidden()

    page.get_by_label("Slurm job or pod").fill(" vision/eval-0 ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Pod vision/eval-0")
    assert page.url.endswith("/#/job/vision%2Feval-0")

    page.go_back()
    page.get_by_label("Slurm job or pod").fill("404")
    page.get_by_role("button", name="Open").click()
    expect(page.locator("#refusal")).to_have_text(half_idle.call("GET", "jobs/404").json["error"].replace("`", ""))


def test_an_idle_allocation_does_not_look_free_and_every_view_of_it_leads_to_the_job(half_idle, visit):
    url = half_idle.settings.own_url
    page = visit(url)
    expect(figure(page, "Free GPUs")).to_have_text("1")
    expect(page.locator(".gpu .remarks")).to_have_text(["given to job 77"])
    expect(page.locator(".alert-line .kind")).to_have_text("Idle allocation")

    (alert,) = half_idle.call("GET", "alerts", headers={"Gpuroom-Version": "page"}).json["alerts"]
    for address, way in {
        "": ".alert-line",
        "alerts": ".alert a.pill",
        "gpu/n/1": ".allocation:has-text('has done no work on it for 60 min') a",
        "gpu/n/0": "td.job a.pill",
    }.items():
        page.goto(f"{url}/#/{address}")
        page.locator(way).click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Slurm job 77 (finetune)")
        assert page.url == link(msgspec.convert(alert, AlertView), url)

    page.goto(f"{url}/#/gpu/n/2")
    expect(page.locator(".allocation")).to_have_text("It is given to pod vision/eval-0 of trainer.")
    expect(page.locator(".alert")).to_have_count(0)
    page.goto(f"{url}/#/alerts")
    expect(page.locator(".silence-form option[value=idle_allocation]")).to_have_text("Idle allocation")


def test_usage_by_account_namespace_and_job_has_held_used_and_idle_gpu_hours(half_idle, visit):
    page = visit(half_idle.settings.own_url, "/#/usage?by=namespace")
    expect(page.locator("tbody td")).to_have_text(["vision", "", "1.0", "1.0", "0.0", "0%", "76%"])
    page.get_by_role("button", name="By account").click()
    expect(page.locator("tbody td")).to_have_text(["speech-lab", "", "2.0", "1.0", "1.0", "50%", "38%"])

    page.get_by_role("link", name="speech-lab").click()
    expect(page.locator("tbody a")).to_have_text(["77"])
    expect(page.locator(".command code")).to_have_text("gpuroom usage --since 7d --by job --account speech-lab --csv")
    page.get_by_role("button", name="Show all jobs").click()
    expect(page.locator(".figures .value")).to_have_text(["3.0", "2.0", "1.0"])
    page.get_by_role("link", name="vision/eval-0").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Pod vision/eval-0")


def test_a_jobs_name_account_and_command_stay_text_and_fit_a_phone(tell, visit):
    story, text = tell(), MARKUP + "w" * 60
    named = ScheduledJob("77", account=text, user=text, name=text)
    story.add("n", given(named, job(1, 8192, user=text, command=text, slurm_job="77")))
    story.run(120, step_s=10)
    page = visit(story.settings.own_url, viewport={"width": 360, "height": 740})

    for address, place in {
        "job/77": "h1",
        "gpu/n/0": ".allocation",
        "jobs": "td.wrapped.wide-only",
        "usage?by=account": "tbody a",
    }.items():
        page.goto(f"{story.settings.own_url}/#/{address}")
        expect(page.locator(place)).to_contain_text(text)
        expect(page.locator("main img, main b")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
