"""Steps that many tests of the web page take."""

PHONE = {"width": 390, "height": 800}


def refresh(page):
    """Refresh as when the tab becomes visible again, so that no test waits for the next poll."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def figure(page, label):
    return page.locator(".figures > div", has=page.get_by_text(label, exact=True)).locator(".value")


def rows(page, title):
    return page.get_by_role("region", name=title, exact=True).locator("tbody tr")


def find_room(page, gibibytes, count=1):
    page.get_by_label("GiB on each GPU").fill(str(gibibytes))
    page.get_by_label("Number of GPUs").fill(str(count))
    page.keyboard.press("Enter")
    return page.locator(".answer")
