"""Signing in, a proxy with a path prefix, caching, and which resources the page may load."""

import gzip
import http.server
import json
import threading
import urllib.request

import pytest
from playwright.sync_api import expect

from support.http import request
from support.lab import TOKENS
from support.story import card, job

# One worker for all of these, so that they share a browser and a server.
pytestmark = pytest.mark.xdist_group(__name__)


@pytest.fixture
def proxy():
    """Forwards to `target` without the prefix `stripped`, and adds a forwarding header as real proxies do."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path, headers = self.path.removeprefix(server.stripped), dict(self.headers)
            headers |= {"X-Forwarded-For": "192.0.2.1", "Accept-Encoding": "identity"}
            answer = request("GET", server.target + path, headers=headers)
            self.send_response(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.text.encode())

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_a_closed_server_asks_for_a_token_and_then_opens_the_link(tell, visit):
    story = tell(access="token")
    story.add("n", card())
    page = visit(story.settings.own_url, "/#/gpu/n/0")
    expect(page.get_by_text("This server needs a token.")).to_be_visible()
    assert story.call("GET", "overview").status == 401

    for token, complaint in [("guess", "wrong or revoked"), (TOKENS["agent"], "an agent's"), ("“x”", "Copy it again")]:
        sign_in(page, token)
        expect(page.locator(".complaint")).to_contain_text(complaint)
    sign_in(page, TOKENS["user"])
    page.get_by_role("link", name="Signed in").wait_for()
    page.reload()

    expect(page.get_by_role("heading", level=1)).to_have_text("n GPU 0")
    assert page.evaluate("localStorage.length") == 0
    page.get_by_role("link", name="Signed in").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_text("This server needs a token.")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_a_kept_token_opens_a_new_tab_until_the_server_drops_it(tell, visit):
    story = tell(access="token")
    page = visit(story.settings.own_url)
    page.get_by_label("Stay signed in").check()
    sign_in(page, TOKENS["user"])
    expect(page.get_by_text("No GPUs yet")).to_be_visible()
    tab = page.context.new_page()
    page.close()
    tab.goto(story.settings.own_url)
    expect(tab.get_by_text("No GPUs yet")).to_be_visible()

    tab.goto("about:blank")  # If a poll were refused first, the page would forget the token before it loads again.
    del story.settings.fixed_tokens[TOKENS["user"]]
    story.restart()
    tab.goto(story.settings.own_url)

    expect(tab.get_by_text("Your token is no longer valid.")).to_be_visible()


@pytest.mark.parametrize(("stripped", "slash"), [("/lab/gpus", "/"), ("", "")], ids=["stripping", "passing on"])
def test_the_page_works_under_a_path_prefix(tell, visit, proxy, stripped, slash):
    public_url = f"http://127.0.0.1:{proxy.server_port}/lab/gpus"
    story = tell(public_url=public_url)
    story.add("n", card(81920, job(1, 8192)))
    story.run(10)
    proxy.target, proxy.stripped = story.settings.own_url, stripped
    page = visit(public_url, slash)

    sign_in(page, TOKENS["user"])
    page.locator(".gpu").click()

    expect(page.locator(".history .note")).to_contain_text("Peak 8.0 GiB")
    assert page.url == f"{public_url}/#/gpu/n/0"


def test_the_browser_itself_refuses_markup_from_strings(tell, visit):
    story = tell()
    page = visit(story.settings.own_url)

    assert "TrustedHTML" in page.evaluate("try { document.body.innerHTML = '<b>' } catch (error) { error.message }")
    assert "default-src 'none'" in story.call("GET", "/").headers["content-security-policy"]


def test_only_the_pages_own_files_are_served_and_not_twice(tell):
    story = tell()
    tag = story.call("GET", "/static/main.js").headers["etag"]

    assert story.call("GET", "/static/main.js", headers={"If-None-Match": tag}).status == 304
    assert [story.call("GET", f"/static/{name}").status for name in ("..%2Fpage.py", "../page.py")] == [404, 404]


def test_screens_share_one_overview_until_it_is_old(tell):
    story = tell()
    story.add("first", card())
    shared = story.get("overview")
    story.add("second", card())
    asked = urllib.request.Request(f"{story.settings.own_url}/api/v1/overview", headers={"Accept-Encoding": "gzip"})

    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(asked) as answer:
        assert json.loads(gzip.decompress(answer.read())) == shared
    story.run(5)
    assert [node["node"] for node in story.get("overview")["nodes"]] == ["first", "second"]
