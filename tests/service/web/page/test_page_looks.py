"""Names and figures stay readable on a desktop and on a phone."""

import re
from itertools import pairwise

import msgspec
import pytest
from playwright.sync_api import expect

from gpuroom.terminal.usage_view import print_usage_table
from gpuroom_core.units import GIB
from gpuroom_core.wire import api
from support.page_steps import PHONE
from support.story import START, card, job

pytestmark = pytest.mark.xdist_group(__name__)

TEXT_BOX = """element => {
  const range = new Range();
  range.selectNodeContents(element);
  return range.getBoundingClientRect().toJSON();
}"""


def test_nodes_sort_by_their_numbers_and_a_tile_shows_the_end_of_a_long_name(tell, visit):
    story = tell()
    for number in (10, 2, 1):
        story.add(f"research-cluster-compute-gpu{number}.lab.example.org", card())
    page = visit(story.settings.own_url, "/#/?as=map")

    expect(page.locator(".tile")).to_have_text([f"research-cluster-compute-gpu{number}" for number in (1, 2, 10)])
    tile, name = page.locator(".tile").first.bounding_box(), page.locator(".tile").first.evaluate(TEXT_BOX)
    assert name["left"] < tile["x"] < name["right"] <= tile["x"] + tile["width"] + 1


@pytest.mark.parametrize("width_px", [1120, 1280])
def test_the_totals_keep_apart(tell, visit, width_px):
    story = tell()
    story.add("n", *[card()] * 8)
    page = visit(story.settings.own_url, viewport={"width": width_px, "height": 800})

    expect(page.locator(".figures .value").first).to_have_text("633.6 GiB")
    boxes = [value.evaluate(TEXT_BOX) for value in page.locator(".figures .value").all()]
    assert all(right["left"] - left["right"] >= 20 for left, right in pairwise(boxes))


def test_a_phone_names_the_holders_reads_a_tap_and_has_wide_sentences(tell, visit):
    story = tell()
    story.add("n", card(81920, job(1, 2048, user="ann"), job(2, 1024, user="bob")))
    story.run(60)
    page = visit(story.settings.own_url, viewport=PHONE, has_touch=True, is_mobile=True)
    expect(page.locator(".gpu .names > span:visible")).to_have_text(["ann", "bob"])

    page.goto(f"{story.settings.own_url}/#/gpu/n/0?span=60")
    expect(page.locator(".own .crest")).to_be_attached()
    page.locator(".chart").first.tap()
    expect(page.locator(".tip:visible")).to_contain_text("Used: 3.0 GiB")

    assert story.admin("POST", "silences", {"kind": "leak", "comment": "a long reason " * 4}).status == 201
    page.goto(f"{story.settings.own_url}/#/alerts")
    assert page.locator("td", has_text="a long reason").bounding_box()["width"] > 300


def test_the_page_and_the_command_round_usage_equally(tell, visit, capsys):
    # Ties, values that only look like ties, and a total that is less than one.
    lines = [
        api.UsageLine("ann", 0.25, GIB // 4, 7 * GIB // 32, GIB // 32),
        api.UsageLine("bob", 0.35, GIB // 8, 5 * GIB // 64, 3 * GIB // 64),
        api.UsageLine("eve", 1234.45, GIB // 32, GIB // 32, 0),
    ]
    usage = api.Usage("user", api.to_datetime(START), api.to_datetime(START), False, lines)
    print_usage_table(usage)
    *printed, total = [line.split() for line in capsys.readouterr().out.splitlines()[-4:]]
    page = visit(tell().settings.own_url, "/#/jobs")
    page.route(re.compile(r"v1/usage\?"), lambda route: route.fulfill(body=msgspec.json.encode(usage)))

    page.get_by_role("link", name="Usage").click()

    expect(page.locator(".figures .value")).to_have_text(total[1:5])
    assert [row.inner_text().split() for row in page.locator("tbody tr").all()] == printed
    assert printed[0] == ["ann", "0.2", "0.2", "0.2", "0.0", "12%"]
