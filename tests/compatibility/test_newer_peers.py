"""This version works with a newer peer, and sends 512f7a3 nothing that it cannot read."""

import json
from typing import get_args

import msgspec
import pytest

from gpuroom.backends.http_client import HttpClient
from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire import alert_api, api, compatibility
from gpuroom_core.wire.compatibility import VERSION_HEADER
from gpuroom_core.wire.report import FORMAT_VERSION, Batch
from gpuroom_core.wire.values import Kind
from support.fakenvml import Gpu, Proc
from support.lab import TOKENS
from support.programs import eventually
from support.story import card, job

NEW_CLIENT = {VERSION_HEADER: "9.0"}
NEWER_VALUES = {
    "kind": "too_hot",
    "severity": "page\x1b[2J",
    "verdict": "fragmented",
    "confidence": "certain",
    "state": "running",
    "code": "over_quota",
    "role": "auditor",
}


def as_newer_version(value):
    """Every object gets one more field, and every named value becomes one that this version does not know."""
    if isinstance(value, list):
        return [as_newer_version(item) for item in value]
    if isinstance(value, dict):
        fields = {name: NEWER_VALUES.get(name) or as_newer_version(item) for name, item in value.items()}
        return fields | {"added_later": {"size": 1}}
    return value


@pytest.fixture
def newer_server(lab, proxy):
    """Its node has one full GPU and one empty GPU. The agent and all commands reach it through the proxy."""
    lab.driver.set([Gpu(10000, [Proc(lab.job().pid, 9900)]), Gpu(10000)])
    server = lab.server("serve")
    server.proxy = proxy(server.url)
    server.proxy.change_answer = lambda route, body: as_newer_version(body)
    lab.env["GPUROOM_URL"] = server.proxy.url
    server.agent = lab.agent("node")
    eventually(lambda: server.get("alerts")["alerts"])
    return server


def test_commands_show_the_unknown_values_of_a_newer_server_as_text(lab, newer_server):
    (process,) = newer_server.get("processes")["processes"]
    expected = {
        ("alerts",): "page\\x1b[2J too_hot: node GPU 0",
        ("status",): "page\\x1b[2J too_hot: node GPU 0",
        ("top",): "page\\x1b[2J: node GPU 0",
        ("why", process["pid"]): "Verdict: fragmented (certain confidence)",
        ("doctor",): "it reports as 'node'",
    }
    for command, text in expected.items():
        result = lab.run(*command)
        assert (result.returncode, text in result.stdout, result.stderr) == (0, True, ""), result
    assert "WARNING" not in newer_server.agent.log.read_text()


def test_run_uses_a_newer_servers_grant_and_obeys_its_refusal(lab, newer_server):
    granted = lab.run("run", "--mem", "1G", "--", "printenv", "CUDA_VISIBLE_DEVICES")
    assert (granted.stdout, "warning" in granted.stderr, len(newer_server.get("runs")["runs"])) == ("1\n", False, 1)

    assert newer_server.call("POST", "claims", {"mem": "9G"}).status == 201
    refused = lab.run("pick", "--mem", "9G", "--json")
    assert (refused.returncode, json.loads(refused.stdout)["code"]) == (4, "over_quota")
    assert list(lab.folder.rglob("*.claim1")) == []


def test_an_unknown_claim_state_without_gpus_starts_no_job(lab, newer_server):
    newer_server.proxy.change_answer = lambda route, body: body | {"state": "under_review", "gpus": []}
    result = lab.run("run", "--mem", "1G", "--", "echo", "started")
    assert (result.returncode, result.stdout, newer_server.get("claims")["claims"]) == (4, "", [])


def test_a_success_that_cannot_be_decoded_is_an_error_and_not_an_outage(lab, newer_server):
    newer_server.proxy.change_answer = lambda route, body: {"everything": "has changed"}
    result = lab.run("pick", "--mem", "1G")
    assert (result.returncode, result.stdout, "upgrade gpuroom" in result.stderr) == (1, "-1\n", True)
    assert list(lab.folder.rglob("*.claim1")) == []


@pytest.mark.parametrize(("code", "says_queue"), [("rate_limited", False), ("queue_full", True), (None, True)])
def test_only_a_full_queue_is_called_one(lab, newer_server, code, says_queue):
    newer_server.proxy.change_answer = lambda route, body: (
        (429, {"error": "No.", "code": code}) if route == "claims" else body
    )
    waiting = lab.start("pick", "--mem", "1M", "--wait", "1h")

    def has_reacted():
        return (
            "queue" in waiting.log.read_text()
            or [route for route, _ in newer_server.proxy.requests].count("claims") > 1
        )

    eventually(has_reacted)
    assert ("Waiting for a place in the queue" in waiting.log.read_text()) == says_queue


def test_a_claim_file_with_a_newer_policy_still_holds_its_room(lab):
    lab.driver.set([Gpu(10000)])
    assert lab.run("pick", "--mem", "8G", "--pack").returncode == 0
    (path,) = lab.folder.rglob("*.claim1")
    path.write_text(path.read_text().replace('"pack"', '"cheapest", "priority": 3'))
    assert "cheapest" in path.read_text()
    assert lab.run("pick", "--mem", "8G").returncode == 4


def test_the_server_ignores_the_unknown_fields_of_a_newer_agent_and_client(tell):
    story = tell()
    report = story.add("node", card(10000, job(1, 1000))).report(story.now)
    batch = as_newer_version(json.loads(msgspec.json.encode(Batch(FORMAT_VERSION, [report]))))
    batch["reports"][0]["reading"]["gpus"][0] |= {"fault": "it is too hot", "fault_code": "too_hot"}
    assert story.call("POST", "reports", batch, TOKENS["agent"]).status == 200
    (gpu,) = story.get("gpus")["gpus"]
    assert (gpu["unavailable"], gpu["unavailable_code"], gpu["fault_code"]) == (
        "unhealthy: it is too hot",
        "unhealthy",
        "too_hot",
    )

    story.add("other", card(10000))
    for headers, extra in ((NEW_CLIENT, "mem_limit"), (NEW_CLIENT, "memo"), (None, "priority")):
        grant = story.call("POST", "claims", {"mem": "1G", extra: 1}, headers=headers).json
        outcome = {"command_key": "a", "exit_status": 1, "duration_seconds": 2, "allocator": {}}
        assert story.call("POST", f"claims/{grant['id']}/outcome", outcome, grant["secret"], headers).status == 204
    assert len(story.get("runs")["runs"]) == 3


@pytest.mark.parametrize(
    ("route", "body", "advice"),
    [
        ("claims", {"memory": "20G"}, "`memory`. Did you mean `mem`?"),
        ("claims", {"TTL_seconds": 5}, "Did you mean `ttl_seconds`?"),
        ("silences", {"hostname": "a"}, "`hostname`"),
        ("drains", {"node": "a", "card": "0"}, "`card`"),
    ],
)
def test_a_misspelled_field_in_a_request_without_the_version_header_is_refused(tell, route, body, advice):
    answer = tell().admin("POST", route, body)
    assert (answer.status, advice in answer.json["error"]) == (422, True), answer.text


def test_a_newer_alert_kind_goes_only_to_callers_that_send_their_version(tell, lab, released, monkeypatch):
    monkeypatch.setattr(compatibility, "RELEASED_KINDS", compatibility.RELEASED_KINDS - {"near_oom"})
    story = tell()
    story.add("node", card(100000, job(1, 98000)))
    assert story.admin("POST", "silences", {"kind": "near_oom", "node": "other"}).status == 201

    for headers, count in ((None, 0), (NEW_CLIENT, 1)):
        assert len(story.call("GET", "alerts", headers=headers).json["alerts"]) == count
        assert len(story.call("GET", "silences", headers=headers).json["silences"]) == count
        assert len(story.call("POST", "claims", {"mem": "1M"}, headers=headers).json["alerts"]) == count
    listings = [each.run("alerts", "--url", story.settings.own_url).stdout for each in (released, lab)]
    assert ["near_oom" in listing for listing in listings] == [False, True]


def test_a_newer_request_field_goes_only_to_a_server_that_lists_it(tell, released, proxy, monkeypatch):
    fields = compatibility.RELEASED_REQUEST_FIELDS
    for kind in (api.ClaimRequest, alert_api.SilenceRequest):
        monkeypatch.setitem(fields, kind, fields[kind].replace(" user", ""))

    def sent(url, user):
        recorder = proxy(url)
        HttpClient(recorder.url, None).exchange("POST", "claims", body=api.ClaimRequest("1G", user=user))
        return [route for route, _ in recorder.requests], recorder.requests[-1][1].get("user", "left out")

    current, old = tell().settings.own_url, released.server("serve")
    assert sent(current, "trainer") == (["server", "claims"], "trainer")
    assert sent(current, None) == (["claims"], "left out")
    assert sent(old.url, "trainer") == (["server", "claims"], "left out")
    with pytest.raises(GpuroomError, match="too old to support `user`"):
        HttpClient(old.url, TOKENS["admin"]).exchange("POST", "silences", body=alert_api.SilenceRequest(user="trainer"))
    assert old.get("silences")["silences"] == []


def test_a_new_alert_kind_comes_with_a_new_database_version(tell):
    """512f7a3 cannot decode a node's state that has a new kind. It must refuse such a database, not fail on it."""
    with tell().service.database.read() as connection:
        version = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    kinds_by_version = {"1": compatibility.RELEASED_KINDS, "2": compatibility.RELEASED_KINDS}
    kinds_by_version["3"] = compatibility.RELEASED_KINDS | {"over_claim", "wrong_gpu", "overbooked"}
    kinds_by_version["4"] = kinds_by_version["3"] | {"job_died"}
    kinds_by_version["5"] = kinds_by_version["4"] | {"idle_allocation"}
    kinds_by_version["6"] = kinds_by_version["5"]
    assert set(get_args(Kind)) == kinds_by_version[version]
