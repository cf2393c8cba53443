"""What `top` fetches, and what it shows as time passes. The test moves both the server's clock and the command's."""

from collections import Counter

import pytest

from gpuroom.backends.http_client import HttpClient
from gpuroom.config.schema import ConfigFile
from gpuroom.terminal.top.poller import TopPoller
from gpuroom.terminal.top.screen import TopScreen, query_around
from gpuroom_agent.sources.simulation.load import LoadNode
from gpuroom_core.units import KIB
from gpuroom_core.wire.report import FORMAT_VERSION, Batch
from gpuroom_core.wire.top_api import TopSelection
from support.story import card, job


class Watcher:
    def __init__(self, url):
        self.elapsed_s = 0.0
        self.poller = TopPoller(ConfigFile(url=url), query_around(TopSelection(), 0, 24), lambda: self.elapsed_s)
        self.screen = TopScreen(self.poller, TopSelection(), "me")

    def text(self):
        return "\n".join(line.plain for line in self.screen.window(80, 24))

    def refresh(self):
        self.text()
        self.poller.refresh()
        self.text()
        self.poller.load_charts()
        return self.text()


@pytest.fixture
def fetched_bytes(monkeypatch):
    counts, exchange = Counter(), HttpClient.exchange

    def counting(client, method, route, **request):
        status, content = exchange(client, method, route, **request)
        counts[route] += len(content)
        return status, content

    monkeypatch.setattr(HttpClient, "exchange", counting)
    return counts


def test_a_refresh_fetches_a_screen_of_a_large_cluster_wherever_it_is(tell, fetched_bytes):
    story = tell()
    reports = [LoadNode(f"node{number:03}", 8, story.now).report(story.now) for number in range(100)]
    for stored in [story.service.reports.submit(Batch(FORMAT_VERSION, [report])) for report in reports]:
        stored.result()
    watcher = Watcher(story.settings.own_url)

    for key, shown in (("home", "1-20 of 2500"), ("end", "2481-2500 of 2500"), ("next_sort", "1-20 of 2400")):
        fetched_bytes.clear()
        watcher.screen.press(key)
        assert shown in watcher.refresh()
        assert 10 * KIB < fetched_bytes.total() < 40 * KIB


def test_a_chart_costs_a_point_for_each_step_and_is_loaded_once_in_a_step(tell, fetched_bytes):
    story = tell()
    story.add("n", card(81920, job(1, lambda at: 80000 if at == 130 else 10000)))
    story.run(210)
    watcher = Watcher(story.settings.own_url)

    assert " ▁▁▁▁▁█▁▁▁▁▁▁ " in watcher.refresh()
    first_bytes = fetched_bytes["history"]
    watcher.refresh()

    assert KIB < first_bytes == fetched_bytes["history"] < 2 * KIB


def test_a_forecast_and_the_alerts_go_when_the_screen_gets_old(tell):
    story = tell()
    story.add("n", card(24576, job(1, lambda at: 8000 + 10 * at)))
    story.run(900, step_s=5)
    watcher = Watcher(story.settings.own_url)
    current = watcher.refresh()

    watcher.elapsed_s += 360

    assert ["full in" in current, "+600 MiB/min" in current, "warning: " in current] == [True] * 3
    assert "STALE: this is 6 min old." in watcher.text()
    assert ("full in" in watcher.text(), "warning: " in watcher.text()) == (False, False)


def test_only_the_shown_alerts_are_fetched_and_the_title_says_that_there_are_more(tell, fetched_bytes):
    story = tell()
    story.add("n", *(card(10000, job(pid, 9950)) for pid in range(1, 13)))
    story.run(90, step_s=5)

    text = Watcher(story.settings.own_url).refresh()

    assert ("4+ alerts" in text, text.count("% full"), len(story.firing())) == (True, 3, 12)
    assert fetched_bytes["alerts"] < 4 * KIB


def test_it_follows_a_server_that_is_replaced_by_an_older_one_and_back(tell, proxy):
    story = tell()
    story.add("n", card())
    between = proxy(story.settings.own_url)
    watcher = Watcher(between.url)

    def routes_of_a_refresh():
        between.requests.clear()
        assert "0.0/80.0" in watcher.refresh()
        return {route for route, _ in between.requests} & {"top", "gpus"}

    assert routes_of_a_refresh() == {"top"}
    older = {"top": lambda _: (404, {"error": "Not Found."}), "server": lambda body: body | {"features": []}}
    between.change_answer = lambda route, body: older[route](body) if route in older else body
    assert [routes_of_a_refresh(), routes_of_a_refresh()] == [{"top", "gpus"}, {"gpus"}]
    between.change_answer = lambda route, body: body
    assert routes_of_a_refresh() == {"top"}
