"""The lists of running and ended processes, and the ways between a process and its GPU."""

import re

import pytest
from playwright.sync_api import expect

from gpuroom_agent.sources.simulation.source import simulated_uuid
from gpuroom_core.units import GIB, MIB
from gpuroom_core.wire.report import Device, Gpu, Identity, JobExit, Process, Reading, Report
from support.page_steps import rows
from support.scheduled import given, slurm_job
from support.story import card, job

pytestmark = pytest.mark.xdist_group(__name__)


def panel_rows(page, title):
    return page.locator(".panel", has=page.get_by_role("heading", name=title)).locator("tbody tr")


def test_a_gpu_lists_its_ended_job_after_many_have_ended_on_its_neighbour(tell, visit):
    story = tell()
    many = [job(pid, 100, end=10 + pid // 30) for pid in range(2, 212)]
    story.add("n", card(81920, job(1, 100, end=5, command="early")), card(81920, *many))
    story.run(40)
    assert len(story.get("processes?state=ended")["processes"]) == 211

    page = visit(story.settings.own_url, "/#/gpu/n/0")

    expect(panel_rows(page, "Ended lately").locator("td.job")).to_have_text(["early"])


def test_a_search_finds_running_and_ended_jobs_by_a_part_of_a_name_and_the_rows_differ(tell, visit):
    story, python = tell(), "/opt/conda/envs/a-long-name/bin/python"
    first = job(1, 100, end=5, user="Annette", command=f"{python} first.py")
    story.add("n", card(81920, first, job(2, 100, user="Annette", command=f"{python} second.py"), job(3, 100)))
    story.run(15)
    page = visit(story.settings.own_url, "/#/jobs")

    page.get_by_label("User").fill("anne")

    expect(rows(page, "Running").locator("td.job")).to_have_text([re.compile(r"^[^/]*second\.py$")])
    expect(rows(page, "Ended").locator("td.job")).to_have_text([re.compile(r"^[^/]*first\.py$")])
    expect(rows(page, "Ended").locator("td").last).to_contain_text("08:00:0")
    rows(page, "Ended").locator("td.job a").click()
    expect(page.locator("main header code")).to_have_text(f"{python} first.py")
    expect(page.locator("td.job", has_text="second.py")).not_to_contain_text("/opt/conda")


def test_slurm_jobs_are_listed_with_their_state(tell, visit):
    story = tell()
    story.add("n", given((slurm_job(1),)), given((slurm_job(2), 0, 60, JobExit(exit_status=3))))
    story.run(130, step_s=10)
    page = visit(story.settings.own_url, "/#/jobs")

    expect(rows(page, "Slurm jobs and pods").locator(".outcome")).to_have_text(["running", "failed exit status 3"])
    expect(page.get_by_role("region", name="Slurm jobs and pods")).to_contain_text("as of 08:02:10")


def test_a_short_job_links_to_its_gpu_also_after_the_node_no_longer_lists_that(tell, visit):
    story = tell()
    story.add("n", card(), card(81920, job(1, 8192, end=20, command="short")))
    story.run(30)
    story.nodes.clear()
    story.run(20, step_s=5)
    left = Gpu(Device(simulated_uuid("n", 0), 0, "T4", 16 * GIB), used_bytes=0)
    assert story.post(Report("n", "new", "new", 1, story.now, 0.0, True, Reading([left]))).status == 200
    page = visit(story.settings.own_url, "/#/jobs")

    page.get_by_role("link", name="short").click()
    page.get_by_role("link", name="The GPU's history at that time").click()

    expect(page.locator(".problem")).to_contain_text("n does not list this GPU now")
    expect(page.locator(".history .note")).to_contain_text("Peak 8.0 GiB")
    expect(panel_rows(page, "Ended lately").locator("td.job")).to_have_text(["short"])


def test_a_process_that_left_its_gpu_and_came_back_is_only_running(tell, visit):
    story = tell()
    story.add("n", card(81920, job(1, 8192, end=10), job(1, 8192, start=30)))
    story.run(25)
    (left,) = story.get("processes?state=ended")["processes"]
    story.run(15)
    assert story.get("processes?state=living")["processes"][0]["id"] == left["id"]
    page = visit(story.settings.own_url, "/#/gpu/n/0")

    expect(panel_rows(page, "Running")).to_have_count(1)
    expect(panel_rows(page, "Ended lately")).to_have_count(0)
    page.goto(f"{story.settings.own_url}/#/jobs")
    expect(page.get_by_text("No job has ended yet.")).to_be_visible()


def test_a_running_job_has_the_same_full_line_as_its_gpu(tell, visit):
    story = tell()
    process = Process("p", Identity(1), 5, GIB)
    gpu = Gpu(Device("GPU-0", 0, "A5000", 24 * GIB, 400 * MIB), used_bytes=GIB, processes=[process])
    assert story.post(Report("n", "agent", "one", 1, story.now, 0.0, reading=Reading([gpu]))).status == 200

    for address in ("gpu/n/0", "process/p"):
        expect(visit(story.settings.own_url, f"/#/{address}").get_by_text("full at")).to_have_text("full at 23.6 GiB")


def test_a_life_with_two_outages_has_two_gaps(tell, visit):
    story = tell()
    story.add("n", card(8192, job(7, 4096, end=780)))
    for _ in range(2):
        story.run(60, step_s=2)
        story.now += 300
    story.run(70, step_s=2)
    page = visit(story.settings.own_url, f"/#/process/{story.get('processes')['processes'][0]['id']}")
    life = page.locator(".panel", has_text="Its life")

    expect(life).to_contain_text("There are no readings for 10 min of this time.")
    assert life.locator(".crest").get_attribute("d").count("M") == 3
    expect(page.locator(".verdict")).to_contain_text("The recording has no readings for 10 min of that time.")
