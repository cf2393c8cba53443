"""Fetch an exporter's page again and again, on a thread, so that a slow exporter never delays a report."""

import queue
import threading
import time

from gpuroom_agent.sources.exporters.endpoint import Endpoint
from gpuroom_agent.sources.exporters.page import Page, fetch_page
from gpuroom_core.wire.faults import Fault

SCRAPE_EVERY_S = 5.0


class Scraper:
    def __init__(self, endpoint: Endpoint) -> None:
        self.url, self.host = endpoint.url, endpoint.host
        self._results, self._closed = queue.SimpleQueue[Page | Fault | Exception](), threading.Event()
        threading.Thread(target=self._run, args=(endpoint,), name="scraper", daemon=True).start()

    def next_page(self, timeout_s: float) -> Page | Fault | None:
        try:
            result = self._results.get(timeout=timeout_s)
        except queue.Empty:
            return None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        self._closed.set()

    def _run(self, endpoint: Endpoint) -> None:
        try:
            while not self._closed.is_set():
                began_at = time.monotonic()
                self._results.put(fetch_page(endpoint))
                self._closed.wait(max(1.0, began_at + SCRAPE_EVERY_S - time.monotonic()))
        except Exception as error:  # A bug must end the agent, and not look like a silent exporter.
            self._results.put(error)
        finally:
            endpoint.close()
