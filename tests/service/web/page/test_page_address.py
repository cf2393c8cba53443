"""Back, a reload and a refresh keep what the reader has chosen."""

import re

import pytest
from playwright.sync_api import expect

from support.page_steps import find_room, refresh, rows
from support.story import card, job

pytestmark = pytest.mark.xdist_group(__name__)


def test_back_brings_the_finders_question_and_answer_again(tell, visit):
    story = tell()
    story.add("n", card(), card())
    page = visit(story.settings.own_url)
    page.get_by_label("GPU model").select_option("A100-SXM4-80GB")
    find_room(page, 33).get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("n GPU 1")

    page.go_back()

    expect(page.locator(".answer code")).to_contain_text("--node n --mem 33G --model A100-SXM4-80GB")
    expect(page.get_by_label("GiB on each GPU")).to_have_value("33")
    expect(page.get_by_label("GPU model")).to_have_value("A100-SXM4-80GB")


def test_a_tile_keeps_the_filters_and_back_returns_to_that_tile(tell, visit):
    story = tell()
    for number in range(60):
        story.add(f"node{number}", card(81920, job(1, 8192, user="ann")), card())
    page = visit(story.settings.own_url, "/#/?as=map&user=ann", viewport={"width": 390, "height": 500})
    tile = page.get_by_role("link", name="node55")
    tile.scroll_into_view_if_needed()
    top_px = page.evaluate("scrollY")
    assert top_px > 500

    tile.click()
    expect(page.locator(".card h2")).to_have_text("node55")
    expect(page.locator(".gpu")).to_have_count(1)
    page.go_back()

    expect(tile).to_be_focused()
    assert page.evaluate("scrollY") == top_px


def test_back_keeps_the_page_of_jobs_and_a_refresh_keeps_the_focus_on_its_job(tell, visit):
    story = tell()
    story.add("n", card(81920, *(job(pid, 100, end=pid, command=f"job{pid}") for pid in (*range(1, 55), 70))))
    story.run(60)
    page = visit(story.settings.own_url, "/#/jobs")
    page.get_by_role("button", name="Next").click()
    page.get_by_role("link", name="job2", exact=True).click()
    expect(page.locator(".verdict")).to_be_visible()

    page.go_back()
    expect(rows(page, "Ended")).to_have_count(4)
    story.run(20)
    refresh(page)

    expect(rows(page, "Ended")).to_have_count(5)
    expect(page.locator(":focus")).to_have_text("job2")


def test_back_keeps_the_zoom_of_a_running_job(tell, visit):
    story = tell()
    story.add("n", card(81920, job(1, 8192)))
    story.run(10)
    page = visit(story.settings.own_url, f"/#/process/{story.get('processes')['processes'][0]['id']}")
    page.get_by_role("button", name="6h").click()
    page.get_by_role("link", name="n GPU 0").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("n GPU 0")

    page.go_back()

    expect(page.get_by_role("button", name="6h")).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".history .note")).to_have_text(re.compile(r"from .* 02:00:\d\d to .* 08:00:\d\d"))
