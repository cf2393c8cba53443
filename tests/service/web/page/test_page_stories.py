"""What the page shows for scripted nodes, on a real server whose clock the test controls."""

import re
import subprocess

import msgspec
import pytest
from playwright.sync_api import expect

from gpuroom_agent.sources.simulation.node import SimulatedNode
from gpuroom_core.units import GIB
from gpuroom_core.wire.alert_api import AlertView
from gpuroom_core.wire.report import Device, Gpu, Reading, Report
from gpuroom_service.notify.notification import link
from support.lab import TOKENS
from support.page_steps import refresh
from support.story import START, card, job

# One worker for all of these, so that they share a browser and a server.
pytestmark = pytest.mark.xdist_group(__name__)

HOSTILE = [
    "<img src=x onerror=alert(1)><b>",
    "a'b\"c\\'; echo $(id) `id` !! #/?%2F",
    "=cmd|\x1b[2J\x1b]0;x\x07\nnext",
]


def test_an_empty_cluster_shows_how_to_add_a_node_and_fills_in_by_itself(tell, visit):
    story = tell()
    page = visit(story.settings.own_url)
    invite = f"gpuroom invite NODE --url http://SERVER:{story.settings.port}"
    expect(page.locator("code:visible")).to_have_text([invite, "gpuroom up"])
    expect(page.get_by_text("Simulated data")).to_be_hidden()

    story.add("first", card())
    story.run(6)

    expect(page.locator(".card h2")).to_have_text("first")
    expect(page.get_by_text("No GPUs yet")).to_be_hidden()


def test_room_that_is_held_back_is_not_offered_and_names_who_waits(tell, visit):
    story = tell()
    story.add("n", card(81920))
    story.run(10)
    for user, mem in (("analyst", "30G"), ("serving", "20G"), ("trainer", "50G")):
        story.call("POST", "claims", {"mem": mem, "node": "n", "user": user, "wait": True})
    page = visit(story.settings.own_url)

    expect(page.locator(".card")).to_contain_text("room is held back for trainer")
    page.get_by_role("link", name="room 9.2 GiB").click()
    expect(page.get_by_text("20.0 GiB is held back for trainer, who waits for 50.0 GiB on 1 GPU.")).to_be_visible()


def test_a_bar_is_split_by_user_and_shows_peak_and_claims_to_scale(tell, visit):
    story = tell()
    swinging = job(3, lambda at: 18432 if 5 <= at < 8 else 10240, user="second")
    story.add("n", card(81920, job(1, 8192, user="first"), job(2, 12288, user="first"), swinging))
    story.run(20)
    assert story.call("POST", "claims", {"mem": "16G", "user": "third"}).status == 201
    page = visit(story.settings.own_url)

    expect(page.locator(".gpu .used")).to_have_text("30.0 / 80.0")
    pieces = page.locator(".bar > span").evaluate_all(
        "all => all.map(e => [e.className, e.textContent, e.style.width])"
    )
    assert pieces == [
        ["held", "first", "25%"],
        ["held", "second", "12.5%"],
        ["peak", "", "10%"],
        ["claimed", "third", "20%"],
    ]


def test_unknown_is_a_dash_and_an_unhealthy_gpu_says_why(tell, visit):
    story = tell()
    gpus = [
        Gpu(Device("GPU-0", 0, "T4", 16 * GIB), used_bytes=4 * GIB, peak_bytes=4 * GIB),
        Gpu(Device("GPU-1", 1, "T4", 16 * GIB), fault="it has fallen off the bus"),
    ]
    assert story.post(Report("n", "agent", "one", 1, story.now, 0.0, reading=Reading(gpus))).status == 200
    page = visit(story.settings.own_url)

    expect(page.locator(".gpu .used")).to_have_text(["4.0 / 16.0", "– / 16.0"])
    expect(page.locator(".gpu .util")).to_have_text(["–", "–"])
    expect(page.locator(".gpu .held")).to_have_text("unlisted")
    expect(page.locator(".gpu").last).to_contain_text("fallen off the bus")
    expect(page.locator(".figures")).to_contain_text("1 unhealthy GPU")


def test_a_down_node_and_an_unreachable_server_both_look_stale(tell, visit):
    story = tell()
    story.add("quiet", card(81920, job(1, 8192)))
    page = visit(story.settings.own_url)
    expect(page.locator(".gpu .used")).to_have_text("8.0 / 80.0")

    # The page adds the real time since its last response to the server's time, so a slow browser would show 41 s.
    page.evaluate("() => { const at = Date.now(); Date.now = () => at }")
    story.nodes.clear()
    story.run(35)
    story.run(5, step_s=5)  # in one step, so that any overview that a poll has cached expires
    refresh(page)
    expect(page.locator(".card")).to_contain_text("Down: no report for 40 s")
    expect(page.locator(".gpu .used")).to_have_text("– / 80.0")
    expect(page.locator(".figures .value")).to_have_text(["–", "–", "–", "0"])

    story.close()
    refresh(page)
    expect(page.locator("#outage")).to_contain_text("The server does not answer. What you see is from 08:00:4")
    expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    story.start()
    refresh(page)
    expect(page.locator("#outage")).to_be_hidden()
    expect(page.locator("main")).to_have_css("filter", "none")


def test_history_keeps_a_one_second_peak_at_every_zoom_and_shows_a_gap(tell, visit):
    story = tell()
    story.add("n", card(81920, job(1, lambda at: 61440 if at == 30 else 10240)))
    story.run(60)
    story.now += 120
    story.run(60)
    page = visit(story.settings.own_url, "/#/gpu/n/0")
    caption = page.locator(".history .note")

    for span, step in [("1y", r"[\d.]+ h"), ("7d", r"\d+ min"), ("15m", "1 s")]:
        page.get_by_role("button", name=span, exact=True).click()
        expect(caption).to_have_text(re.compile(rf"^Peak 60.0 GiB .* in {step}\."))
    assert page.locator(".own .crest").get_attribute("d").count("M") == 2

    # The scripted data is in the last 240 s of these 900, so this drag is around its 30th second.
    box = page.locator(".chart .limit").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 680 / 900, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 700 / 900, box["y"] + 50)
    page.mouse.up()
    expect(caption).to_have_text(re.compile(r"^Peak 60.0 GiB from .* 08:00:[12]\d to .* 08:00:[34]\d\."))
    page.reload()
    for _ in range(3):
        page.locator(".chart").first.press("ArrowRight")
    expect(caption).to_contain_text("Peak 10.0 GiB")


def test_a_link_keeps_its_window_in_a_browser_whose_clock_is_behind(tell, visit):
    story = tell()
    story.add("n", card(81920, job(1, 10240)))
    story.run(120, step_s=5)
    page = visit(story.settings.own_url, "/healthz")
    page.add_init_script(f"Date.now = () => {1000 * (START - 3600)}")
    page.goto(f"{story.settings.own_url}/#/gpu/n/0?span=60&until={START + 90:.0f}")

    expect(page.locator(".history .note")).to_have_text(re.compile(r"from .* 08:00:30 to .* 08:01:30\."))


def test_an_alerts_link_shows_the_job_and_then_its_post_mortem(tell, visit):
    story = tell()
    climbing = job(7, lambda at: min(7900, 3000 + 4 * at), end=1230)
    story.add("n", card(8192, climbing, job(8, 200, user="bystander", command="python notebook.py")))
    story.run(900, step_s=5)
    alert = next(each for each in story.get("alerts")["alerts"] if each["kind"] == "leak")
    url = story.settings.own_url
    page = visit(url, link(msgspec.convert(alert, AlertView), url).removeprefix(url))
    expect(page.locator(".panel", has_text="Still running")).to_contain_text("GPU full in")

    story.run(360, step_s=5)
    refresh(page)

    expect(page.locator(".verdict h2")).to_contain_text("memory leak")
    expect(page.locator(".chart .own .crest")).to_have_count(2)
    expect(page.locator("tbody")).to_contain_text("notebook.py")


@pytest.mark.parametrize(
    ("address", "words"), [("process/none", "No process has this id"), ("gpu/%E0%A4/0", "There is no GPU '0'")]
)
def test_a_dead_link_says_what_is_missing(tell, visit, address, words):
    expect(visit(tell().settings.own_url, f"/#/{address}").locator("#refusal")).to_contain_text(words)


def test_usage_shows_known_figures(tell, visit):
    story = tell()
    story.add("n", card(81920, job(1, 30720, user="worker"), job(2, 10240, user="sleeper", busy=False)))
    story.run(2 * 3600, step_s=30)
    page = visit(story.settings.own_url, "/#/usage")

    expect(page.locator("tbody tr").first.locator("td")).to_have_text(
        ["worker", "1.5", "", "60.0", "60.0", "0.0", "0%"]
    )
    page.get_by_role("button", name="By node").click()
    expect(page.locator("tbody td:nth-child(-n+4)")).to_have_text(["n", "2.0", "", "80.0"])


def test_a_large_cluster_is_a_map_that_the_arrow_keys_cross(tell, visit):
    story = tell()
    for number in range(30):
        story.add(f"node{number}", *[card()] * 8)
    page = visit(story.settings.own_url)

    expect(page.locator(".tile")).to_have_count(30)
    page.locator(".tile").first.press("ArrowRight")
    story.add("node99", card())
    story.run(6)  # so that any overview that was cached without it expires
    refresh(page)
    expect(page.locator(".tile")).to_have_count(31)
    page.keyboard.press("Enter")  # The refresh has kept the focus.
    expect(page.locator(".card h2")).to_have_text(["node1"])  # and not node10 to node19


@pytest.mark.parametrize("name", HOSTILE, ids=["html", "shell", "terminal"])
def test_hostile_names_stay_text_in_every_view_and_in_the_command(tell, visit, name):
    story = tell()
    named = {"user": name, "name": name, "command": name, "pod": name}
    full = card(8192, job(1, 4000, **named), job(2, 4100, **named), job(3, 50, end=10, **named), name=name)
    sent = SimulatedNode(name, [full, card(name=name)], START)  # Only reports over HTTP have their text escaped.
    sent.sample(story.now)
    for _ in range(14):
        story.now += 5
        sent.sample(story.now)
        assert story.post(sent.report(story.now)).status == 200
    assert story.admin("POST", "silences", {"user": name, "kind": "leak", "comment": name}).status == 201
    shown = name.replace("\x1b", "\\x1b").replace("\x07", "\\x07").replace("\n", "\\n")
    page = visit(story.settings.own_url)

    page.get_by_label("GPU model").select_option(shown)
    page.get_by_label("Number of GPUs").fill("1")
    page.keyboard.press("Enter")
    command = page.locator(".answer .command code").text_content()
    echo = 'gpuroom() { printf "%s\\0" "$@"; }; '
    words = subprocess.run(["sh", "-c", echo + command], capture_output=True, text=True, check=True).stdout.split("\0")
    assert words == ["run", "--node", shown, "--mem", "20G", "--model", shown, "--", "python", "train.py", ""]

    for way, place in [
        (".gpu", "h1 a"),
        (".panel:has-text('Ended lately') td a", ".command-line"),
        ("nav >> text=Alerts", "td.wrapped >> nth=1"),
        ("nav >> text=Jobs", "td.job a:first-child"),
        ("nav >> text=Usage", "td.wrapped:has(~ td.share)"),
    ]:
        page.locator(way).first.click()
        expect(page.locator(place)).to_have_text(shown)
        expect(page.locator("main img, main b")).to_have_count(0)


def test_only_an_admin_adds_and_removes_silences(tell, visit):
    story = tell()
    story.add("rack[1]", card(8192, job(1, 4000), job(2, 4100)))
    story.run(70)
    page = visit(story.settings.own_url, "/#/alerts")
    expect(page.locator(".alert")).to_contain_text("Nearly full")
    expect(page.locator("main .panel button:visible")).to_have_count(0)

    page.get_by_text("Sign in as an admin").click()
    page.get_by_label("Token").fill(TOKENS["admin"])
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Silence…").click()
    page.get_by_label("Duration").fill("soon")
    page.keyboard.press("Enter")
    expect(page.locator(".complaint:visible")).to_contain_text("'soon' is not a duration")
    page.get_by_label("Duration").fill("3h")
    page.keyboard.press("Enter")

    expect(page.locator("tbody")).to_contain_text("3.0 h")
    assert [alert["silenced"] for alert in story.get("alerts")["alerts"]] == [True]
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_role("button", name="Silence…")).to_be_visible()
    assert story.get("silences")["silences"] == []
