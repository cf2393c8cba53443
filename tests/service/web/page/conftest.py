import pytest
from playwright.sync_api import expect

from support.chromium import open_chromium

expect.set_options(timeout=20_000)


# Not session-scoped: while Playwright runs, it holds this thread's event loop, which other tests need.
@pytest.fixture(scope="module")
def browser():
    with open_chromium() as chromium:
        yield chromium


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if the page throws, violates its CSP, or requests anything outside `base`."""
    contexts, faults = [], []

    def open_page(base, address="", **options):
        contexts.append(browser.new_context(**{"timezone_id": "UTC"} | options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(base) or faults.append(request.url))
        page.goto(base + address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
