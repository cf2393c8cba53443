"""A busy server lets reports wait for their group. No report may be lost or mixed up by that."""

import socket
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from gpuroom_agent.sources.simulation.load import LoadNode
from gpuroom_core.wire.report import FORMAT_VERSION, Batch
from gpuroom_service.cluster.report_batcher import GROUP_BATCHES, ReportBatcher
from support.lab import TOKENS


@pytest.fixture
def busy_story(monkeypatch, tell):
    monkeypatch.setattr(ReportBatcher, "is_busy", lambda _: True)
    return tell()


def request_bytes(story, node, gpus=2):
    body = msgspec.json.encode(Batch(FORMAT_VERSION, [LoadNode(node, gpus, story.now).report(story.now)]))
    head = f"POST /api/v1/reports HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKENS['agent']}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def connect(story):
    return socket.create_connection(("127.0.0.1", story.settings.port), timeout=20)


def gpus_by_node(story):
    return {node["node"]: node["gpus"] for node in story.get("nodes")["nodes"]}


def test_every_report_of_full_groups_and_of_the_last_part_is_stored(busy_story):
    wanted = {f"node{number}": 1 + number % 8 for number in range(2 * GROUP_BATCHES + 3)}
    reports = [LoadNode(node, gpus, busy_story.now).report(busy_story.now) for node, gpus in wanted.items()]
    with ThreadPoolExecutor(len(reports)) as pool:
        assert {answer.status for answer in pool.map(busy_story.post, reports)} == {200}
    assert gpus_by_node(busy_story) == wanted


@pytest.mark.parametrize("gpus", [2, 256])
def test_a_report_that_comes_in_pieces_is_read_whole(busy_story, gpus):
    message = request_bytes(busy_story, "node", gpus)
    with connect(busy_story) as connection:
        for start in range(0, len(message), 1000):
            connection.sendall(message[start : start + 1000])
        assert connection.recv(1000).startswith(b"HTTP/1.1 200")
    assert gpus_by_node(busy_story) == {"node": gpus}


def test_an_agent_that_leaves_while_it_waits_does_not_stop_its_group(busy_story):
    with connect(busy_story) as leaving, connect(busy_story) as staying:
        leaving.sendall(request_bytes(busy_story, "leaving")[:500])
        staying.sendall(request_bytes(busy_story, "staying"))
        leaving.close()
        assert staying.recv(1000).startswith(b"HTTP/1.1 200")
    assert gpus_by_node(busy_story) == {"staying": 2}


def test_answers_of_any_size_arrive_whole_and_in_order_also_just_before_the_connection_closes(story):
    paths = ("/healthz", "/openapi.json", "/healthz")
    expected = [story.call("GET", path).text.encode() for path in paths]
    assert len(expected[0]) < 100 < 20_000 < len(expected[1])
    requests = [f"GET {path} HTTP/1.1\r\nHost: localhost\r\n" for path in paths]
    with connect(story) as connection:
        connection.sendall(("\r\n".join(requests) + "Connection: close\r\n\r\n").encode())
        answers = connection.makefile("rb").read().split(b"HTTP/1.1 200 OK\r\n")[1:]
    assert [answer.partition(b"\r\n\r\n")[2] for answer in answers] == expected
