"""The web page in Chromium, on a simulated cluster of 10,000 GPUs that keeps reporting."""

import statistics
import time

from rig import Table, open_lab

from gpuroom_service.web.routes.overview import REUSE_S
from support.chromium import open_chromium
from support.programs import eventually

_NODES = 1250
_REPEATS = 5
_STALE_AFTER_S = max(REUSE_S) + 0.5  # so that each request finds the shared overview too old, and waits for a new one
# Measures from the key press to the frame after the redraw. Typing the digit leaves a few hundred tiles, and deleting
# it restores all.
_TYPE = """async (input, text) => {
  const started = performance.now();
  input.value = text;
  input.dispatchEvent(new Event("input", { bubbles: true }));
  await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
  return [(performance.now() - started) / 1000, document.querySelector(".map").childElementCount];
}"""


def fetch_overview(browser, server):
    """Seconds until the answer, and its bytes as sent."""
    time.sleep(_STALE_AFTER_S)
    with browser.new_context() as context:
        started = time.perf_counter()
        answer = context.request.get(f"{server.url}/api/v1/overview")
        assert answer.headers["content-encoding"] == "gzip"
        return time.perf_counter() - started, int(answer.headers["content-length"])


def open_and_filter(browser, server):
    """Seconds until the map shows, and until the slower of two redraws."""
    time.sleep(_STALE_AFTER_S)
    with browser.new_context(viewport={"width": 1920, "height": 1080}) as context:
        page, started = context.new_page(), time.perf_counter()
        page.goto(server.url)
        page.locator(".map > *").nth(_NODES - 1).wait_for()
        open_s = time.perf_counter() - started
        (few_s, few), (all_s, count) = (page.get_by_role("searchbox").evaluate(_TYPE, text) for text in ("7", ""))
        assert 0 < few < count == _NODES
        return open_s, max(few_s, all_s)


def spread(times_s):
    return f"{statistics.median(times_s):.2f} s ({min(times_s):.2f} to {max(times_s):.2f})"


def main():
    table = Table()
    with open_lab() as lab, open_chromium() as browser:
        server = lab.server("serve")
        lab.start("simulate", "--url", server.url, "--nodes", _NODES, "--duration", "5m")
        eventually(lambda: len(server.get("nodes?limit=10000")["nodes"]) == _NODES, 60)
        fetch_s, sizes_bytes = zip(*(fetch_overview(browser, server) for _ in range(_REPEATS)), strict=True)
        open_s, redraw_s = zip(*(open_and_filter(browser, server) for _ in range(_REPEATS)), strict=True)
    table.row("The page's overview at 10,000 GPUs, compressed", f"{max(sizes_bytes) / 1e6:.2f} MB")
    table.row("Making and fetching it", spread(fetch_s))
    table.row("From opening the page to the map", spread(open_s))
    table.row("Redrawing after a key in the filter", spread(redraw_s))
    table.finish()


if __name__ == "__main__":
    main()
