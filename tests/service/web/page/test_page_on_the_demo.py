"""The web page on `gpuroom demo`, where a new user first sees it."""

import re

import pytest
from playwright.sync_api import expect

from support.lab import TOKENS, Lab

# One worker for all of these, so that they share a browser and a server.
pytestmark = pytest.mark.xdist_group(__name__)


@pytest.fixture(scope="module")
def demo(tmp_path_factory, library_folder):
    lab = Lab(tmp_path_factory.mktemp("demo"), library_folder)
    yield lab.server("demo")
    lab.close()


def test_the_cluster_shows_every_gpu_by_user_under_its_alerts(demo, visit):
    page = visit(demo.url)

    expect(page.locator(".gpu")).to_have_count(len(demo.gpus()))
    expect(page.locator(".alert-line").first).to_contain_text("sim-crowded-gpu0 GPU 0 is 99% full")
    crowded = page.locator("a[href='#/gpu/sim-crowded-gpu0/0'].gpu")
    expect(crowded.locator(".held")).to_have_text(["sim-vision", "sim-speech"])
    expect(crowded.locator(".index.critical")).to_be_visible()


@pytest.mark.parametrize("width_px", [800, 1100, 1400])
def test_no_user_is_missing_from_the_colour_legend(demo, visit, width_px):
    page = visit(demo.url, viewport={"width": width_px, "height": 900})

    for user in ("sim-detect", "sim-language", "sim-segment", "sim-speech", "sim-vision"):
        expect(page.locator(".chips button", has_text=user)).to_be_in_viewport(ratio=0.9)


def test_filters_narrow_the_cluster_and_survive_a_reload(demo, visit):
    page = visit(demo.url)
    page.get_by_label("Filter by model").select_option("GTX TITAN X")
    expect(page.locator(".card h2")).to_have_text(["sim-climb-or-burst", "sim-crowded-gpu0", "sim-wide-swings"])
    page.get_by_label("Filter by user").select_option("sim-vision")
    page.reload()
    expect(page.locator(".gpu")).to_have_attribute("href", "#/gpu/sim-crowded-gpu0/0")

    page.get_by_label("Filter by node").fill("swings")
    page.get_by_role("link", name="Show all").click()
    expect(page.locator(".card")).to_have_count(7)


def test_the_finder_gives_an_answer_with_reasons_and_a_command_to_copy(demo, visit):
    page = visit(demo.url, permissions=["clipboard-read", "clipboard-write"])
    clipboard = page.evaluate_handle("navigator.clipboard")
    page.get_by_role("button", name="Find room").click()

    expect(page.locator(".answer")).to_contain_text("sim-a100 GPU 6, 7 have at least 79.2 GiB of room each")
    expect(page.locator(".gpu.chosen .index")).to_have_text(["6", "7"])
    page.get_by_text("The reasons").click()
    expect(page.get_by_text("sim-a100 GPU 0: only 6.7 GiB of room")).to_be_visible()
    page.evaluate("delete Navigator.prototype.clipboard")  # as on plain http
    page.get_by_role("button", name="Copy").click()
    copied = clipboard.evaluate("clipboard => clipboard.readText()")
    assert copied == "gpuroom run --node sim-a100 -n 2 --mem 20G -- python train.py"
    assert demo.get("claims")["claims"] == []


@pytest.mark.parametrize(
    ("gibibytes", "count", "words", "commands"),
    [
        ("70", "8", "No room for 70.0 GiB on 8 GPUs now", ["gpuroom run --wait -n 8 --mem 70G -- python train.py"]),
        ("500", "1", "can never fit", []),
    ],
)
def test_the_finder_offers_to_wait_only_for_what_can_fit(demo, visit, gibibytes, count, words, commands):
    page = visit(demo.url)
    page.get_by_label("GiB on each GPU").fill(gibibytes)
    page.get_by_label("Number of GPUs").fill(count)
    page.keyboard.press("Enter")

    expect(page.locator(".answer")).to_contain_text(words)
    expect(page.locator(".answer .command code")).to_have_text(commands)


def test_the_keyboard_leads_from_the_cluster_to_a_post_mortem(demo, visit):
    page = visit(demo.url)
    expect(page.locator(".gpu").first).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("late-spike")
    for _ in range(10):
        page.keyboard.press("Tab")
        if page.locator(".gpu:focus").count():
            break
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("sim-late-spike GPU 0")

    # Use the oldest job. A job that ends while the demo runs is sampled in real time, which may miss its spike.
    page.locator(".panel", has_text="Ended lately").locator("td.job a").last.press("Enter")
    expect(page.locator(".verdict h2")).to_contain_text("sudden spike")
    expect(page.locator(".chart .own .crest")).to_have_count(2)


@pytest.mark.parametrize(
    ("node", "heading", "line", "holder"),
    [
        ("sim-slow-climb", "A memory leak", "train_yolo.py:84", "epoch_losses"),
        ("sim-late-spike", "A sudden spike in memory", "train_net.py:132", "mask_logits"),
        ("sim-climb-or-burst", "A sudden spike in memory", "train_alternate.py:57", "overlaps"),
    ],
)
def test_a_job_that_ran_out_of_memory_has_a_line_a_holder_and_curves_that_agree(
    demo, visit, node, heading, line, holder
):
    oldest = demo.get(f"processes?state=ended&node={node}")["processes"][-1]
    page = visit(demo.url, f"/#/process/{oldest['id']}", viewport={"width": 360, "height": 740})

    expect(page.locator(".verdict h2")).to_have_text(heading)
    expect(page.locator(".verdict .lead")).to_contain_text(holder)
    expect(page.locator(".failing-line")).to_contain_text(line)
    expect(page.locator(".holders")).to_contain_text(holder)
    expect(page.locator(".allocator .crest")).to_have_count(4)
    expect(page.get_by_text("Simulated data")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    why = demo.get(f"processes/{oldest['id']}/why")
    oom = why["facts"]["oom"]
    assert sum(each["size_bytes"] for each in why["holders"]) == oom["allocated_bytes"]
    assert 0.85 * oldest["peak_bytes"] < oom["allocated_bytes"] < oom["reserved_bytes"] < oldest["peak_bytes"]


def test_every_view_is_labelled_simulated_and_fits_a_phone(demo, visit):
    ended = demo.get("processes?state=ended")["processes"][0]["id"]
    page = visit(demo.url, viewport={"width": 360, "height": 740})
    page.evaluate("token => sessionStorage.setItem('gpuroom.token /', token)", TOKENS["admin"])
    page.reload()
    for address, last_part in {
        "": ".gpu",
        "?as=map": ".tile",
        "gpu/sim-a100/3": ".crest",
        f"process/{ended}": ".crest",
        "alerts": ".silence-form:visible",
        "jobs": "td.job",
        "usage": "td.share",
        "job/4821": ".sparkline",
        "usage?by=job": "td.share",
        "job/4830": "[aria-label=Tasks] td",
    }.items():
        page.goto(f"{demo.url}/#/{address}")
        expect(page.locator(last_part).first).to_be_attached()
        expect(page.get_by_text("Simulated data")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address


def test_the_theme_follows_the_system_until_the_reader_chooses(demo, visit):
    page = visit(demo.url, color_scheme="dark")

    def brightness():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert brightness() < 50
    page.get_by_label("Switch to the light theme").click()
    page.reload()
    assert brightness() > 200
