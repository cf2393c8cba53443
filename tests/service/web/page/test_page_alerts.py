"""Alerts in the page: their age, their history, their delivery, and silences."""

import getpass

import pytest
from playwright.sync_api import expect

from gpuroom_core.alerts.thresholds import AlertPolicy, Thresholds
from gpuroom_service.settings import AlertRoute
from support.lab import TOKENS
from support.page_steps import refresh
from support.story import card, full, job, shared

pytestmark = pytest.mark.xdist_group(__name__)


def as_admin(visit, story):
    page = visit(story.settings.own_url, "/#/sign-in?for=alerts")
    page.get_by_label("Token").fill(TOKENS["admin"])
    page.keyboard.press("Enter")
    expect(page.locator(".silence-form")).to_be_visible()
    return page


def silences(story):
    return story.get("silences")["silences"]


def test_a_dead_nodes_leak_has_no_countdown_and_node_down_comes_first(tell, visit):
    story = tell()
    story.add("n", card(81920, job(7, lambda at: 30000 + 60 * at)))
    story.run(480, step_s=5)
    page = visit(story.settings.own_url)
    expect(page.locator(".alert-line .when")).to_have_text("full in 7 min")

    story.nodes.clear()
    story.run(360, step_s=5)
    refresh(page)

    expect(page.locator(".alert-line .kind")).to_have_text(["Node down", "Leak"])
    expect(page.locator(".alert-line .when")).to_have_text(["for 6 min", "last seen 08:08:00"])
    page.get_by_role("link", name="Alerts", exact=True).click()
    expect(page.locator(".alert").last).to_contain_text("last known at 08:08:00")
    expect(page.locator("main")).not_to_contain_text("full in")


def test_one_warning_is_on_top_of_208_silenced_critical_alerts(tell, visit):
    story = tell()
    story.admin("POST", "silences", {"node": "loud*"})
    for number in range(26):
        story.add(f"loud{number}", *(card(10000, job(1, 8000), job(2, 1900)) for _ in range(8)))
    story.add("quiet", full())
    page = visit(story.settings.own_url, "/#/alerts")

    expect(page.locator(".alert").first).to_contain_text("quiet GPU 0")
    page.get_by_role("button", name="Next").click()
    expect(page.locator(".alert.silenced")).to_have_count(50)
    expect(page.locator("main")).not_to_contain_text("Nothing needs attention")


def test_double_clicks_add_one_silence_and_remove_one_which_can_be_undone(tell, visit):
    story = tell()
    story.admin("POST", "silences", {"node": "second", "duration": "9h"})
    page = as_admin(visit, story)
    page.get_by_role("textbox", name="Node").fill("first")
    expect(page.locator(".silence-preview")).to_contain_text("No node's name matches 'first'")

    page.get_by_role("button", name="Add silence").dblclick(delay=100)
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("button", name="Remove").first.dblclick(delay=100)
    expect(page.locator("main")).to_contain_text("Removed: node first.")
    assert [silence["node"] for silence in silences(story)] == ["second"]

    page.get_by_role("button", name="Undo").press("Enter")
    expect(page.locator("tbody tr")).to_contain_text(["node first", "node second"])


def test_the_button_on_an_alert_silences_only_that_alert_and_the_form_lists_what_it_matches(tell, visit):
    story = tell(policy=AlertPolicy(Thresholds(idle_holder_s=20)))
    story.add("n", card(81920, job(1, 5000, user="ada", busy=False), job(2, 5000, user="bo", busy=False)))
    story.run(40, step_s=5)
    page = as_admin(visit, story)
    page.get_by_label("Kind").select_option("idle_holder")
    expect(page.locator(".silence-preview")).to_contain_text("It matches 2 firing alerts")

    page.locator(".alert", has_text="user bo").get_by_role("button", name="Silence…").click()
    expect(page.locator(".silence-preview .alert-line")).to_contain_text(["user bo"])
    page.get_by_role("button", name="Add silence").click()

    expect(page.locator(".alert.silenced")).to_contain_text(["user bo"])
    assert [alert["silenced"] for alert in story.get("alerts")["alerts"]] == [False, True]


def test_the_error_of_a_silence_that_met_an_outage_goes_when_the_server_is_back(tell, visit):
    story = tell()
    page = as_admin(visit, story)
    page.get_by_role("textbox", name="Node").fill("n")
    story.close()
    page.get_by_role("button", name="Add silence").click()
    expect(page.locator("main")).to_contain_text("The server does not answer.")
    story.start()
    refresh(page)
    expect(page.locator("main")).not_to_contain_text("The server does not answer.")


def test_an_owner_can_snooze_their_own_alert_only(tell, visit):
    story = tell()
    story.add("mine", full(user=getpass.getuser()))
    story.add("theirs", full(user="ada"))
    page = visit(story.settings.own_url, "/#/alerts")
    expect(page.locator(".alert")).to_have_count(2)

    page.get_by_role("button", name="Snooze for 2 h").click()
    expect(page.locator(".alert.silenced")).to_contain_text(["mine GPU 0"])
    page.get_by_role("button", name="End snooze").press("Enter")
    expect(page.locator(".alert.silenced")).to_have_count(0)
    assert silences(story) == []


def test_a_failing_recipient_is_shown_on_the_first_page_and_the_history_says_what_was_sent(tell, visit, webhook):
    routes = (AlertRoute("webhook", webhook.url, "lab"), AlertRoute("webhook", "http://127.0.0.1:1/secret", "pager"))
    story = tell(routes=routes)
    story.add("<b>n</b>", shared(end=30))
    story.add("other", shared("ada", end=30))
    story.run(60, step_s=5)
    page = visit(story.settings.own_url)

    page.get_by_role("link", name="Messages to 1 recipient do not arrive.").click()
    expect(page.locator("tbody tr")).to_contain_text(["route pager"])
    page.get_by_role("button", name="Week").click()
    page.get_by_role("searchbox", name="User").fill("trainer")
    expect(page.locator(".alert")).to_have_count(1)
    page.reload()

    expect(page.locator(".alert")).to_contain_text("<b>n</b> GPU 0 was 91% full")
    expect(page.locator(".alert li")).to_contain_text(
        ["warning to route lab: sent 08:00:05", "its end to route lab: sent 08:00:30", "route pager: failed"]
    )
    expect(page.locator("main")).not_to_contain_text("secret")
