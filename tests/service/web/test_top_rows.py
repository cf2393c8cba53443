"""The server sorts and filters the whole cluster, and sends only the rows that are asked for."""

from itertools import product
from typing import get_args

import pytest

from gpuroom.backends.server import ServerBackend
from gpuroom.backends.top_answer import answer_from_snapshot
from gpuroom.config.schema import ConfigFile
from gpuroom_core.wire.report import Vitals
from gpuroom_core.wire.top_api import TopQuery, TopSelection, TopSort
from support.scheduled import given, slurm_job
from support.story import card, job


@pytest.fixture
def cluster(tell):
    """The node `c` is silent. On `b`, bo has a claim, and a waiting claim holds back room."""
    story = tell()
    shared = card(81920, job(1, 30000, user="ana"), job(2, 40000, start=100, user="bo"))
    story.add("a", card(81920, job(3, 2000, start=200, user="ana")), shared)
    story.add("b", card(24576, job(4, lambda at: 5000 + 10 * at, start=50)), card(24576))
    story.add("c", card(81920, job(5, 80000, user="ana")))
    story.run(500, step_s=5)
    del story.nodes["c"]
    story.run(100, step_s=5)
    report = story.nodes["a"].report(story.now)
    report.reading.gpus[0].vitals, report.reading.gpus[1].vitals = (
        Vitals(0.1, None, 90, 100),
        Vitals(0.9, None, 40, 400),
    )
    assert story.post(report).status == 200
    claims = [{"mem": "10G", "user": "bo"}, {"mem": "20G", "user": "cy", "wait": True}]
    assert [story.call("POST", "claims", claim | {"node": "b"}).status for claim in claims] == [201, 202]
    return story


def names(page):
    """A node as `a`, a GPU as `a0`, and a process as its PID."""

    def name(row):
        if "gpu" in row:
            return row["gpu"]["node"] + row["gpu"]["label"]
        return row["node"]["node"] if "node" in row else str(row["process"]["pid"])

    return " ".join(map(name, page["rows"]))


def test_each_order_and_filter_and_unknown_values_come_last(cluster):
    expected = {
        "": "a a0 3 a1 2 1 b b0 4 b1 c c0",
        "reverse=true&processes=false": "c c0 b b0 b1 a a0 a1",
        "sort=memory": "a1 2 1 b0 4 a0 3 b1 c0",
        "sort=memory&reverse=true&processes=false": "b1 a0 b0 a1 c0",
        "sort=room&processes=false": "a0 a1 b1 b0 c0",  # b1 would be second, but for the room that is held back
        "sort=util&processes=false": "a1 b0 a0 b1 c0",
        "sort=temp&processes=false": "a0 b0 a1 b1 c0",
        "sort=power&processes=false": "a1 b0 a0 b1 c0",
        "sort=time": "a1 1 2 b0 4 a0 3 b1 c0",
        "sort=time&reverse=true": "a0 3 a1 2 1 b0 4 b1 c0",
        "sort=growth&limit=2": "b0 4",
        "user=ana": "a a0 3 a1 1 c c0",
        "user=bo": "a a1 2 b b1",
        "user=ana&sort=time&reverse=true": "a0 3 a1 1 c0",
        "node=b&sort=room": "b1 b0 4",
        "offset=3&limit=3": "a1 2 1",
        "offset=99&limit=3": "b1 c c0",
    }
    assert {query: names(cluster.get(f"top?{query}")) for query in expected} == expected

    page = cluster.get("top?user=bo&offset=1&limit=2")
    assert (page["offset"], page["next_offset"], page["row_count"]) == (1, 3, 5)
    assert [page["totals"][name] for name in ("nodes", "nodes_down", "gpus", "waiting_claims")] == [3, 1, 5, 1]
    assert [user["user"] for user in page["rows"][0]["users"]] == ["bo", "ana"]
    assert cluster.get("top?node=c")["rows"][1]["silent_seconds"] == 100


def test_the_command_makes_the_same_pages_from_a_snapshot(cluster):
    backend = ServerBackend(ConfigFile(url=cluster.settings.own_url), 10, print)
    snapshot = backend.snapshot(None)
    # ana is left out, because a snapshot does not say who last ran on the node that is down.
    for user, sort, reverse in product((None, "bo"), get_args(TopSort), (False, True)):
        query = TopQuery(TopSelection(None, user, sort, reverse), 1, 20)
        answer = backend.top(query)
        assert (answer.snapshot, answer.page) == (None, answer_from_snapshot(snapshot, query).page)


@pytest.mark.parametrize(
    ("query", "status", "words"), [("sort=size", 422, "'memory'"), ("node=nowhere", 404, "No node is called")]
)
def test_a_wrong_parameter_is_named(tell, query, status, words):
    answer = tell().call("GET", f"top?{query}")
    assert (answer.status, words in answer.json["error"]) == (status, True)


def test_a_gpu_that_slurm_has_given_away_is_no_room_and_nodes_are_in_natural_order(tell):
    story = tell()
    story.add("gpu10", given((slurm_job(7),)))
    story.add("gpu2", card(10240))
    page = story.get("top")
    assert [row["node"]["node"] for row in page["rows"] if row.get("node")] == ["gpu2", "gpu10"]
    assert page["totals"]["room_bytes"] == story.get("gpus?node=gpu2")["gpus"][0]["room_bytes"]


def test_a_users_filter_keeps_their_node_after_it_has_died(tell):
    story = tell()
    story.add("n", card(10240, job(1, 900, user="ada")))
    story.nodes.clear()
    story.run(60, step_s=20)
    assert [row["node"]["up"] for row in story.get("top?user=ada")["rows"] if row.get("node")] == [False]
