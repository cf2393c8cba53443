"""A button or a form sends its request once, and signing in and out counts in every tab."""

import pytest
from playwright.sync_api import expect

from support.lab import TOKENS
from support.page_steps import refresh

pytestmark = pytest.mark.xdist_group(__name__)

# Rows with a button each, drawn as a view draws them. A request ends when the test calls `finish`.
ROWS = """async () => {
  const [{ html, show }, { complaint, once }] = [await import("./static/dom.js"), await import("./static/actions.js")];
  const [list, errorText, names] = [html("div"), complaint(), new Set(["a", "b", "c"])];
  const remove = (name) => async () => {
    asked.push(name);
    await new Promise((resolve) => (window.finish = resolve));
    names.delete(name);
    draw();
  };
  const button = (name) => html("button", { onclick: once(remove(name), errorText) }, name);
  const row = (name) => html("p", { "data-key": name }, button(name));
  Object.assign(window, { asked: [], draw: () => show(list, [...names].map(row)) });
  document.body.prepend(list);
  draw();
}"""


def sign_in(page, token, lasting=False):
    page.get_by_label("Stay signed in").set_checked(lasting)
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_a_button_stays_disabled_through_a_refresh_and_a_double_click_does_not_hit_the_next_row(tell, visit):
    page = visit(tell().settings.own_url)
    page.evaluate(ROWS)
    page.get_by_role("button", name="c", exact=True).press("Enter")
    page.evaluate("draw()")
    expect(page.get_by_role("button", name="c", exact=True)).to_be_disabled()
    page.evaluate("finish()")

    # The browser sends both clicks of a double click at once, and the request ends between them.
    page.evaluate("addEventListener('click', () => finish())")
    page.get_by_role("button", name="a", exact=True).dblclick()

    assert page.evaluate("asked") == ["c", "a"]
    expect(page.get_by_role("button", name="b", exact=True)).to_be_enabled()


def test_a_form_is_sent_once_and_its_complaint_about_an_outage_goes_when_the_server_is_back(tell, visit):
    story, held = tell(), []
    page = visit(story.settings.own_url, "/#/sign-in")
    expect(page.locator("#pulse")).to_contain_text("Live")
    page.route(
        "**/server", lambda route: held.append(route) if "authorization" in route.request.headers else route.abort()
    )

    with page.expect_request(lambda request: "authorization" in request.headers):
        sign_in(page, TOKENS["user"])
    page.locator("form").evaluate("form => form.requestSubmit()")
    expect(page.get_by_role("button", name="Sign in")).to_be_disabled()
    (only,) = held
    only.abort()
    expect(page.locator(".complaint")).to_have_text("The server does not answer.")
    expect(page.get_by_role("button", name="Sign in")).to_be_enabled()

    page.unroute("**/server")
    refresh(page)
    expect(page.locator(".complaint")).to_be_hidden()


def test_signing_out_in_one_tab_signs_out_the_other(tell, visit):
    story = tell()
    page = visit(story.settings.own_url, "/#/sign-in")
    sign_in(page, TOKENS["admin"], lasting=True)
    expect(page.locator("#account")).to_have_text("Admin")
    other = page.context.new_page()
    other.goto(f"{story.settings.own_url}/#/sign-in")
    expect(other.get_by_role("heading", level=1)).to_have_text("Signed in")

    page.get_by_role("button", name="Sign out").click()

    for tab in (page, other):
        expect(tab.locator("#account")).to_have_text("Sign in")
    silence = "import('./static/server.js').then(({ call }) => call('POST', 'silences', {})).catch((e) => e.status)"
    assert other.evaluate(silence) == 401


def test_a_tab_with_a_revoked_token_takes_the_newer_one_and_does_not_erase_it(tell, visit):
    page = visit(tell(access="token").settings.own_url)
    expect(page.get_by_text("This server needs a token.")).to_be_visible()

    page.evaluate(
        "token => { sessionStorage['gpuroom.token /'] = 'revoked'; localStorage['gpuroom.token /'] = token }",
        TOKENS["user"],
    )
    refresh(page)

    expect(page.get_by_text("No GPUs yet")).to_be_visible()
    assert page.evaluate("[sessionStorage.length, localStorage['gpuroom.token /']]") == [0, TOKENS["user"]]


def test_an_open_server_also_says_that_a_token_is_an_agents(tell, visit):
    page = visit(tell().settings.own_url, "/#/sign-in")
    sign_in(page, TOKENS["agent"])

    expect(page.locator(".complaint")).to_contain_text("This is an agent's token.")
