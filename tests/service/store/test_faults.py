"""A wrong clock, a damaged file and an old SQLite."""

import sqlite3

import pytest
import sqlalchemy as sa

from gpuroom_core.errors import GpuroomError
from gpuroom_core.units import DAY_S, HOUR_S
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store import schema
from support.story import card, job, shared

_KEPT = (schema.blocks, schema.endings, schema.usage, schema.silences, schema.alerts, schema.outbox)


def counts(story):
    with story.service.database.read() as connection:
        return [connection.scalar(sa.select(sa.func.count()).select_from(table)) for table in _KEPT]


@pytest.fixture
def story(tell, database_url, webhook):
    webhook.status = 503
    story = tell(database_url, routes=(AlertRoute("webhook", webhook.url),))
    story.add("n", shared(end=100))
    story.admin("POST", "silences", {"node": "other", "duration": "4h"})
    story.run(500, step_s=10)
    return story


@pytest.mark.parametrize("step_s", [7 * HOUR_S, 400 * DAY_S])
def test_a_clock_that_steps_forward_and_back_loses_no_data_and_delays_no_message(story, webhook, step_s):
    before, history = counts(story), story.get("history?gpu=0&since=2027-01-15T08:00:00Z")
    nodes, story.nodes = story.nodes, {}
    story.step_clock(step_s)
    story.run(4, step_s=2)
    story.restart()
    story.run(4, step_s=2)
    story.step_clock(-step_s)
    story.nodes, webhook.status = nodes, 200

    assert all(now >= then > 0 for now, then in zip(counts(story), before, strict=True))
    assert story.get("history?gpu=0&since=2027-01-15T08:00:00Z")["points"] == history["points"]
    story.run(2)
    assert [status for _, _, status in webhook.story()] == ["firing", "resolved"]


def test_a_clock_that_stays_changed_is_trusted_within_two_days(story):
    story.nodes.clear()
    story.step_clock(400 * DAY_S)
    story.run(DAY_S, step_s=12 * HOUR_S)
    assert counts(story)[1:3] == [2, 1]
    story.run(DAY_S, step_s=12 * HOUR_S)
    assert counts(story)[:4] == [0, 0, 0, 0]


def test_a_server_that_is_off_at_night_does_not_fall_ever_further_behind_with_deleting(tell):
    story = tell()
    story.add("n", shared(end=10))
    story.run(20, step_s=5)
    story.nodes.clear()
    for _ in range(34):
        story.run(8 * HOUR_S, step_s=4 * HOUR_S)
        story.restart(away_s=16 * HOUR_S)
    assert story.get("processes?state=ended")["processes"] == []


def test_a_node_that_last_reported_while_the_clock_was_ahead_is_found_down(story):
    story.step_clock(7 * HOUR_S)
    story.run(10, step_s=5)
    story.nodes.clear()
    story.step_clock(-7 * HOUR_S)
    story.run(45, step_s=5)
    assert (story.firing(), story.get("nodes")["nodes"][0]["up"]) == ([("node_down", "critical")], False)


def damage(path, table):
    with sqlite3.connect(path) as connection:
        (page,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,)).fetchone()
        (size,) = connection.execute("PRAGMA page_size").fetchone()
    connection.close()
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)


def test_a_damaged_page_makes_the_server_not_ready_and_says_what_to_do(tell):
    story = tell()
    node = story.add("n", shared())
    story.run(10)
    story.close()
    path = story.settings.data_folder / "gpuroom.db"
    damage(path, "journal")
    story.start()
    story.now += 2
    node.sample(story.now)

    answers = [
        story.post(node.report(story.now + 1)),
        story.call("GET", "history?gpu=0"),
        story.call("GET", "/metrics"),
    ]

    assert {(answer.status, "start it on a backup" in answer.json["error"]) for answer in answers} == {(503, True)}
    story.now += 60
    with pytest.raises(sa.exc.OperationalError):
        story.service.tick()
    assert (story.call("GET", "/readyz").status, story.firing()) == (503, [("near_oom", "warning")])

    story.close()
    damage(path, "nodes")
    with pytest.raises(GpuroomError, match=r"its file is damaged.*start it on a backup"):
        story.start()


def test_1000_nodes_and_alerts_work_with_the_999_values_of_an_old_sqlite(tell, webhook, monkeypatch):
    connect = sqlite3.dbapi2.connect

    def connect_with_limit(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return connection

    monkeypatch.setattr(sqlite3.dbapi2, "connect", connect_with_limit)
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    for number in range(1001):
        story.add(f"n{number}", card(10000, job(1, 100)))
    story.nodes.clear()
    story.restart()
    story.run(45, step_s=5)
    story.restart()

    assert len(webhook.alerts("node_down")) == len(story.get("alerts/history?limit=2000")["alerts"]) == 1001
    assert story.get("jobs?node_like=n")["jobs"] == []
    with story.service.database.read() as connection, pytest.raises(sa.exc.OperationalError, match="too many"):
        connection.execute(sa.select(schema.nodes).where(schema.nodes.c.name.in_(map(str, range(1000)))))


def test_a_search_by_part_of_a_name_takes_any_name_as_text(tell, database_url):
    story, names = tell(database_url), {"a'); DROP TABLE nodes; --", "a%s :b \\' ?", "a%(x)s"}
    for name in [*names, "other"]:
        story.add(name, card(10000, job(1, 100, end=5)))
    story.run(10, step_s=5)
    assert {each["node"] for each in story.get("jobs?node_like=A")["jobs"]} == names
