"""Answers of Prometheus, or of a proxy before it, that a healthy test server does not give."""

import json

import pytest

from gpuroom_agent.sources.exporters.endpoint import Endpoint, Login
from gpuroom_agent.sources.prometheus.api import PrometheusApi
from gpuroom_core.errors import GpuroomError

VALUES = json.dumps({"status": "success", "data": ["a"], "warnings": ["one store is down"]})


def ask(api):
    return api.label_values("pod", "up", 0, 1)


@pytest.fixture
def server(serve):
    server = serve(VALUES)
    server.path = "/api/v1/label/pod/values"
    return server


def test_a_short_outage_after_the_first_answer_is_waited_out(server):
    pauses_s = []

    def sleep(seconds):
        pauses_s.append(seconds)
        server.status = 200 if len(pauses_s) == 2 else 503

    api = PrometheusApi(Endpoint(server.address, Login(), 9090), sleep)
    assert ask(api) == ["a"]
    server.status = 503
    assert (ask(api), pauses_s, api.warnings) == (["a"], [1, 4], ["one store is down"])


@pytest.mark.parametrize(
    ("status", "page", "words"),
    [
        (422, json.dumps({"status": "error", "error": "bad block\x1b[2J"}), r"answers: bad block\x1b[2J. Its log"),
        (503, "Service Unavailable", "is not ready"),
        (200, "<html>", "is no Prometheus"),
        (200, json.dumps({"status": "success", "data": 5}), "is no Prometheus"),
    ],
)
def test_an_error_is_named(server, status, page, words):
    server.status, server.page = status, page
    with pytest.raises(GpuroomError) as raised:
        ask(PrometheusApi(Endpoint(server.address, Login(), 9090)))
    assert words in str(raised.value)
