"""The chart of utilisation below a GPU's memory."""

import re

import pytest
from playwright.sync_api import expect

from gpuroom_agent.sources.simulation import source
from gpuroom_core.wire.report import Vitals
from support.story import card, job

pytestmark = pytest.mark.xdist_group(__name__)


def test_utilisation_shares_the_zoom_of_memory_and_is_blank_where_it_is_unknown(tell, visit, monkeypatch):
    story = tell()
    story.add("n", card(81920, job(1, 10240, end=300), job(2, 10240, start=300, busy=False)))
    story.run(600, step_s=2)
    monkeypatch.setattr(source, "vitals_at", lambda ratio: Vitals())
    story.run(300, step_s=2)
    page = visit(story.settings.own_url, "/#/gpu/n/0?span=900", viewport={"width": 1280, "height": 1200})
    memory, utilization = page.locator(".chart").first, page.locator(".chart").last
    expect(utilization.locator(".crest")).to_be_attached()
    left, width = (memory.locator(".limit").bounding_box()[name] for name in ("x", "width"))

    def point_at(chart, at_s):
        page.mouse.move(left + width * at_s / 900, chart.bounding_box()["y"] + 50)

    for at_s, words in {150: "76%", 450: "0%", 800: "no reading"}.items():
        point_at(utilization, at_s)
        expect(utilization.locator(".tip div")).to_have_text(f"Utilisation: {words}")
    point_at(memory, 800)
    expect(memory.locator(".tip div")).to_have_text("Used: 10.0 GiB")

    point_at(utilization, 750)
    page.mouse.down()
    point_at(utilization, 810)
    page.mouse.up()
    expect(utilization).to_contain_text("No readings in this span")
    span = re.fullmatch(
        r"Utilisation (from .* 08:12:\d\d to .* 08:13:\d\d)", utilization.locator("svg").get_attribute("aria-label")
    )
    expect(memory.locator("svg")).to_have_attribute("aria-label", f"Peak 10.0 GiB {span[1]}")
