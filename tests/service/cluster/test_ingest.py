import traceback

import pytest
import sqlalchemy as sa
from msgspec import structs

from gpuroom_agent.sources.simulation.load import LoadNode
from gpuroom_core.units import GIB, HOUR_S, MIB
from gpuroom_core.wire.report import Envelope
from support.story import START, card, job


def highs_mib(story, query="gpu=0"):
    return [point["max_bytes"] // MIB for point in story.get(f"history?{query}")["points"]]


def unsent_reports(story, node, count):
    reports = []
    for _ in range(count):
        for _ in range(5):
            story.now += 1
            node.sample(story.now)
        reports.append(node.report(story.now))
    return reports


def test_reports_that_come_twice_or_late_change_nothing(story):
    node = story.add("node", card(81920, job(1, lambda at: 1000 + at, end=118)))
    reports = unsent_reports(story, node, 24)
    for report in [*reports, *reversed(reports), *reports[::2]]:
        assert story.post(report).status == 200

    assert highs_mib(story) == [*range(1000, 1118), 0, 0, 0]
    assert story.get("gpus")["gpus"][0]["used_bytes"] == 0
    assert len(story.get("processes")["processes"]) == 1
    assert story.get("usage")["usage"][0]["gpu_hours"] == pytest.approx(120 / HOUR_S, abs=1e-4)


def test_a_backlog_is_history_and_fires_nothing(story):
    node = story.add("node", card(10000, job(1, 9990, start=5, end=20)))
    *backlog, current = unsent_reports(story, node, 20)
    story.post(current)
    story.post(*backlog)

    assert max(highs_mib(story)) == 9990
    assert story.firing() == []
    assert story.get("advice?mem=9G")["cuda_visible_devices"] == "0"


@pytest.mark.parametrize("error_s", [-86400, 7200])
@pytest.mark.parametrize("measured", [True, False])
def test_a_wrong_clock_does_not_distort_history(story, error_s, measured):
    node = story.add("node", card(81920, job(1, lambda at: 1000 + at)))
    (report,) = unsent_reports(story, node, 1)
    report.taken_at += error_s
    report.envelopes[0].start += error_s
    report.clock_offset_s, report.reading.clock_error_s = -error_s if measured else None, error_s
    story.post(report)

    assert highs_mib(story, "gpu=0&since=10s") == [*range(1000, 1006)]
    assert "clock" in story.get("nodes")["nodes"][0]["problems"][0]


def test_seconds_in_the_future_are_dropped(story):
    node = story.add("node", card())
    (report,) = unsent_reports(story, node, 1)
    report.envelopes.append(Envelope(report.envelopes[0].uuid, int(START + 100), [GIB], [GIB]))
    story.post(report)
    story.now += 200
    assert max(highs_mib(story)) == 0


def test_a_second_agent_under_one_name_is_refused_and_named_until_the_first_is_gone(story):
    node = story.add("node", card(81920, job(1, 70000)))
    same_name_node = LoadNode("node", 1, story.now)

    def second_agent():
        return story.post(structs.replace(same_name_node.report(story.now), agent="other"))

    story.run(20)
    assert (second_agent().status, "--node" in second_agent().text) == (409, True)
    assert "two agents" in story.get("nodes")["nodes"][0]["problems"][0]
    assert story.get("gpus")["gpus"][0]["used_bytes"] == 70000 * MIB
    del story.nodes[node.name]
    story.run(10)
    assert second_agent().status == 200


def test_simulated_and_real_reports_are_never_mixed(story):
    real = structs.replace(LoadNode("real", 1, story.now).report(story.now), simulated=False)
    assert story.post(real).status == 200
    refusal = story.post(LoadNode("sim", 1, story.now).report(story.now))
    assert (refusal.status, "real data" in refusal.text) == (409, True)
    assert [node["node"] for node in story.get("nodes")["nodes"]] == ["real"]


@pytest.mark.parametrize("query", ["FROM facts", "count(*)"])
def test_two_replicas_may_get_their_first_simulated_reports_at_once(tell, postgres, query):
    url = postgres.new_database()
    first, second, statuses = tell(url), tell(url), []

    @sa.event.listens_for(first.service.database.engine, "after_cursor_execute")
    def report_to_the_second(_connection, _cursor, statement, *_):
        if query in statement and not statuses and any(frame.name == "_admit" for frame in traceback.extract_stack()):
            statuses.append(second.post(LoadNode("b", 1, second.now).report(second.now)).status)

    statuses.append(first.post(LoadNode("a", 1, first.now).report(first.now)).status)
    assert statuses == [200, 200]


def test_the_number_of_statements_does_not_grow_with_the_report(story):
    def statements_for(gpus, seconds):
        node, seen = LoadNode(f"node-{gpus}", gpus, story.now), []
        story.post(node.report(story.now))
        story.now += seconds
        report = structs.replace(node.report(story.now), endings=[], usage=[])

        def count(_connection, _cursor, statement, *_):
            seen.append(statement)

        sa.event.listen(story.service.database.engine, "before_cursor_execute", count)
        assert story.post(report).status == 200
        sa.event.remove(story.service.database.engine, "before_cursor_execute", count)
        return len(seen)

    assert statements_for(1, 1) == statements_for(32, 50) <= 4


def test_a_stale_node_is_never_advised_and_shows_no_old_reading(story):
    story.add("node", card(81920, job(1, 1000)))
    story.now += 16

    refusal = story.call("GET", "advice?mem=1G")
    assert (refusal.status, "stale" in refusal.text) == (409, True)
    assert story.call("GET", "advice?mem=1G&format=text").text == "-1\n"
    (gpu,) = story.get("gpus")["gpus"]
    assert (gpu["stale"], gpu["used_bytes"], gpu["room_bytes"], gpu["processes"]) == (True, None, None, [])
    assert "gpuroom_gpu_" not in story.get("/metrics")
    assert 'gpuroom_node_up{node="node"} 0' in story.get("/metrics")


def test_commands_can_be_hidden_altogether(tell):
    story = tell(hide_commands=True)
    story.add("node", card(81920, job(1, 900, end=10, command="private-a"), job(2, 900, command="private-b")))
    story.run(15)

    ended = story.get("processes?state=ended")["processes"][0]
    assert "private" not in str([story.get(route) for route in ("gpus", "processes", f"processes/{ended['id']}/why")])
    assert not any(b"private" in path.read_bytes() for path in story.settings.data_folder.iterdir())
    assert story.post().json["hide_commands"] is True


def test_lists_are_paged(story):
    story.add("node", *(card(81920, job(pid, 900, end=5 if pid < 3 else 99)) for pid in range(1, 6)))
    story.run(10)
    for route in ("gpus", "processes"):
        pages = [story.get(f"{route}?limit=2&offset={offset}") for offset in (0, 2, 4)]
        assert [page["next_offset"] for page in pages] == [2, 4, None]
        assert [item for page in pages for item in page[route]] == story.get(route)[route]


def test_a_threshold_crossing_is_reported_even_within_a_minute_of_an_earlier_jobs_peak(tell):
    story = tell()
    story.add("node", card(10000, job(1, 9900, end=3), job(2, lambda at: 1000 if at < 20 else 9900, start=9)))
    story.run(19)
    assert story.firing() == []
    story.run(1)
    assert story.firing() == [("near_oom", "warning")]
