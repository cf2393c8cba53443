"""What is old never reads as current: silent nodes, answers that were drawn once, and a server that is away."""

import re

import pytest
from playwright.sync_api import expect

from support.page_steps import figure, find_room, refresh, rows
from support.scheduled import given, process_of, slurm_job
from support.story import card, job

pytestmark = pytest.mark.xdist_group(__name__)


def test_no_view_shows_a_countdown_or_a_present_figure_of_a_silent_node(tell, visit):
    story, scheduled = tell(), slurm_job(77, user="ann")
    story.add("n", given((scheduled,), processes=[process_of(scheduled, 7, lambda at: 3000 + 4 * at)], total_mib=8192))
    story.add("other", card())
    story.run(900, step_s=10)
    url, (process,) = story.settings.own_url, story.get("processes")["processes"]
    page = visit(url, "/#/?user=ann")
    expect(page.locator(".card")).to_contain_text("full in")

    del story.nodes["n"]
    story.run(120, step_s=10)
    refresh(page)

    expect(page.locator(".card")).to_contain_text(re.compile("Down: no report for 2 min.*last used by ann"))
    expect(page.locator(".card")).not_to_contain_text("full in")
    expect(page.locator(".figures")).to_contain_text("1 down")

    page.locator(".gpu").click()
    last_known = page.locator(".panel", has_text="Last known to run")
    expect(last_known).to_contain_text(re.compile(r"unknown since 08:15:00.*was 6\.4 GiB"))
    expect(last_known).not_to_contain_text("full in")
    expect(page.locator(".figures .value")).to_have_text(["\N{EN DASH}"] * 6)

    page.goto(f"{url}/#/process/{process['id']}")
    expect(page.get_by_role("heading", name="Last known at 08:15:00, 2 min ago")).to_be_visible()
    expect(page.locator(".figures > div")).to_have_text(["Held6.4 GiB", "Peak6.4 GiB", "Seen for15 min"])
    expect(page.locator("p.facts")).not_to_contain_text("full in")

    page.goto(f"{url}/#/jobs?user=AN")
    expect(rows(page, "Running")).to_contain_text("unknown since 08:15:00")
    expect(rows(page, "Slurm jobs and pods")).to_contain_text("state unknown")
    page.goto(f"{url}/#/job/77")
    expect(page.locator(".job-state")).to_have_text("state unknown no report about it for 2 min")


def test_a_job_says_which_of_its_nodes_is_silent(tell, visit):
    story = tell()
    for name in ("a", "b"):
        story.add(name, given((slurm_job(77),)))
    story.run(70, step_s=10)
    del story.nodes["b"]
    story.run(40, step_s=10)
    page = visit(story.settings.own_url, "/#/job/77")

    expect(page.locator(".job-state")).to_have_text("running")
    expect(page.locator("main")).to_contain_text("No report has come from b for 40 s")


@pytest.mark.parametrize("cause", ["filled", "silent"])
def test_the_finders_answer_is_withdrawn_when_the_room_is_gone(tell, visit, cause):
    story = tell()
    story.add("n", card(81920, job(1, 80000, start=10 if cause == "filled" else 999)))
    page = visit(story.settings.own_url)
    answer = find_room(page, 20)
    expect(answer).to_contain_text("n GPU 0 has 79.2 GiB of room")
    expect(page.locator(".chosen")).to_have_count(1)

    if cause == "silent":
        story.nodes.clear()
    story.run(20, step_s=5)
    refresh(page)

    expect(answer).to_contain_text("No room for 20.0 GiB on 1 GPU now")
    expect(page.locator(".chosen")).to_have_count(0)


def test_a_question_that_was_asked_while_the_server_was_away_is_answered_when_it_is_back(tell, visit):
    story = tell()
    story.add("n", card())
    page = visit(story.settings.own_url)
    expect(page.locator(".gpu")).to_be_visible()
    story.close()
    answer = find_room(page, 20)
    expect(page.locator("#outage")).to_be_visible()

    story.start()
    refresh(page)

    expect(answer).to_contain_text("n GPU 0 has 79.2 GiB of room")
    expect(page.locator("body")).not_to_contain_text("does not answer")


@pytest.mark.parametrize(
    ("routes", "status", "body"),
    [("*", 404, {"error": "Not Found"}), ("overview", 404, {"error": "Not Found"}), ("*", 200, {"status": "up"})],
    ids=["all", "one route", "another service"],
)
def test_a_gateway_that_answers_in_json_makes_the_page_grey(tell, visit, routes, status, body):
    story = tell()
    story.add("n", card())
    page = visit(story.settings.own_url)
    expect(page.locator(".gpu")).to_be_visible()

    page.route(f"**/api/v1/{routes}", lambda route: route.fulfill(status=status, json=body))
    refresh(page)

    expect(page.locator("#outage")).to_contain_text("What you see is from 08:00:0")
    expect(page.locator("#pulse")).to_contain_text("old")
    expect(page.locator("main")).to_have_css("filter", "grayscale(1)")


def test_usage_has_dates_and_never_stands_under_another_span(tell, visit):
    story, held = tell(), []
    story.add("n", card(81920, job(1, 8192)))
    story.run(120, step_s=10)
    page = visit(story.settings.own_url, "/#/usage?since=1d")
    expect(page.locator(".dates")).to_have_text("From 14 Jan 2027, 08:02 to 15 Jan 2027, 08:02")

    page.route(re.compile("usage.since=1y"), lambda route: held.append(route))
    with page.expect_request(re.compile("since=1y")):
        page.get_by_role("button", name="Year").click()
    expect(page.locator(".figures, .dates")).to_have_count(0)

    page.get_by_role("button", name="Week").click()
    expect(page.locator(".dates")).to_contain_text("From 8 Jan 2027")
    with page.expect_request_finished(lambda request: "since=1y" in request.url):
        held[0].continue_()
    with page.expect_request_finished(lambda request: request.url.endswith("/server")):
        refresh(page)
    expect(page.locator(".dates")).to_contain_text("From 8 Jan 2027")


def test_a_tip_follows_the_chart_that_moves_under_it(tell, visit):
    story = tell()
    story.add("n", card(81920, job(1, lambda at: 10240 if at < 60 else 20480)))
    story.run(60)
    page = visit(story.settings.own_url, "/#/gpu/n/0?span=60")
    expect(page.locator(".own .crest")).to_be_attached()
    page.locator(".chart").first.hover()
    expect(page.locator(".tip").first).to_contain_text("10.0 GiB")

    story.run(60)
    refresh(page)

    expect(page.locator(".tip").first).to_contain_text("20.0 GiB")
    expect(figure(page, "Used")).to_have_text("20.0 GiB")
