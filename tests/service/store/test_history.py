import random

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from gpuroom_agent.sources.simulation.source import simulated_uuid
from gpuroom_core.units import DAY_S, GIB, HOUR_S, MAX_BYTES, MIB
from gpuroom_core.wire.report import Envelope
from gpuroom_service.settings import Retention
from gpuroom_service.store import schema
from gpuroom_service.store.blocks import SLOTS, TIERS_S, cut_run, join_runs, merge, repack, seconds_of, unpack
from support.story import card, job

UUID = simulated_uuid("node", 0)


def send_past(story, node, ago_s, highs):
    envelope = Envelope(UUID, int(story.now - ago_s), [high // 2 for high in highs], highs)
    assert story.post(structs.replace(node.report(story.now), reading=None, envelopes=[envelope])).status == 200


def rows(story, table):
    with story.service.database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def pass_time(story, seconds):
    story.now += seconds
    story.service.tick()


SECONDS = st.lists(st.tuples(st.integers(0, MAX_BYTES), st.integers(0, 2**20)), max_size=9)


@given(
    st.lists(st.tuples(st.integers(0, 30) | st.integers(0, 3 * SLOTS), SECONDS, st.sampled_from([1, 50]))),
    st.sampled_from(TIERS_S),
)
def test_blocks_hold_every_low_and_peak_however_envelopes_overlap_or_repeat(samples, step_s):
    envelopes = [
        Envelope(
            UUID, 60 * SLOTS - 400 + at, [low for low, _ in pairs] * times, [low + more for low, more in pairs] * times
        )
        for at, pairs, times in samples
    ]
    blocks = {}
    for fold in (envelopes[1::2], envelopes[::2], envelopes[:2]):
        for run in join_runs(fold):
            for start, stretch in cut_run(run, step_s):
                blocks[start] = repack(blocks.get(start), [stretch])

    stored = dict(point for start, packed in blocks.items() for point in unpack(packed, start, step_s))
    assert stored == merge({}, (point for envelope in envelopes for point in seconds_of(envelope)), step_s)


def test_history_is_the_same_before_and_after_compaction_and_a_restart(story):
    node, seeded = story.add("node", card()), random.Random(1)
    send_past(story, node, 1000, [seeded.randrange(GIB, 80 * GIB) for _ in range(900)])
    query = "history?gpu=0&since=2027-01-15T07:40:00Z&until=2027-01-15T08:00:00Z"
    before = story.get(query)["points"]
    pass_time(story, 400)
    story.restart()

    assert rows(story, schema.journal) == 0
    assert len(before) == 901
    assert story.get(query)["points"] == before


@pytest.mark.parametrize(("since", "least_step_s"), [("1h", 1), ("5h", 2), ("3d", 60), ("30d", 3600), ("1y", 3600)])
def test_every_tier_keeps_a_one_second_peak_and_trough(story, since, least_step_s):
    node = story.add("node", card(81920, job(1, 10240)))
    send_past(story, node, 3000, [10 * GIB] * 700 + [70 * GIB, 2 * GIB] + [10 * GIB] * 700)
    pass_time(story, 400)

    history = story.get(f"history?node=node&gpu=0&since={since}")
    assert history["step_seconds"] >= least_step_s
    assert max(point["max_bytes"] for point in history["points"]) == 70 * GIB
    assert min(point["min_bytes"] for point in history["points"]) == GIB
    assert len(story.get(f"history?gpu=0&since={since}&points=10")["points"]) <= 10


def test_each_tier_and_each_record_is_deleted_after_its_retention(story):
    story.add("node", card(81920, job(1, 5000, end=10)))
    story.run(15)
    pass_time(story, 400)
    counts = []
    for seconds in (0, 7 * HOUR_S, 31 * DAY_S, 400 * DAY_S):
        pass_time(story, seconds)
        counts.append([rows(story, table) for table in (schema.blocks, schema.endings, schema.usage)])
    assert counts == [[3, 1, 1], [2, 1, 1], [1, 0, 1], [0, 0, 0]]


def test_ended_processes_have_a_cap(tell, database_url):
    story = tell(database_url, retention=Retention(max_processes=3))
    story.add("node", card(81920, *(job(pid, 900, end=5 * pid) for pid in range(1, 8))))
    story.run(70)
    assert [process["pid"] for process in story.get("processes")["processes"]] == [7, 6, 5]


def test_history_follows_the_uuid_when_gpus_are_renumbered(story):
    node = story.add("node", card(81920, job(1, 1000)), card(81920, job(2, 2000)))
    story.run(10)
    story.now += 1
    report = node.report(story.now)
    for gpu in report.reading.gpus:
        gpu.device = structs.replace(gpu.device, index=1 - gpu.device.index)
    story.post(report)

    assert {point["max_bytes"] for point in story.get("history?gpu=0")["points"]} == {2000 * MIB}
    assert {point["max_bytes"] for point in story.get(f"history?gpu={UUID}")["points"]} == {1000 * MIB}


@pytest.mark.parametrize(
    ("query", "status", "advice"),
    [
        ("gpu=0&since=15", 422, "needs a unit"),
        ("gpu=0&since=5y", 422, "limit is 800 days"),
        ("gpu=0&since=1h&until=2h", 422, "before"),
        ("gpu=0&since=2027-13-01", 422, "not a time"),
        ("gpu=5", 404, "Its GPUs are: 0"),
        ("gpu=0&node=other", 404, "gpuroom status"),
    ],
)
def test_a_bad_query_names_the_fix(tell, query, status, advice):
    story = tell()
    story.add("node", card())
    answer = story.call("GET", f"history?{query}")
    assert (answer.status, advice in answer.json["error"]) == (status, True)


def test_many_nodes_are_compacted_together_and_each_keeps_its_own_history(story):
    sizes_mib = {f"node{number}": 1000 + number for number in range(20)}
    for name, size_mib in sizes_mib.items():
        story.add(name, card(81920, job(1, size_mib)))
    story.run(10)
    pass_time(story, 700)

    assert rows(story, schema.journal) == 0
    for name, size_mib in sizes_mib.items():
        assert {point["max_bytes"] for point in story.get(f"history?node={name}&gpu=0")["points"]} == {size_mib * MIB}
