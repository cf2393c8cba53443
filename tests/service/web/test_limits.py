"""These run against a real server process with a capped address space, so a missing limit causes a crash."""

import gzip
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest

from gpuroom_agent.sources.simulation.load import LoadNode
from gpuroom_core.units import GIB, MIB
from gpuroom_core.wire.report import MAX_GPUS, MAX_PROCESSES_PER_GPU, Batch
from support.lab import TOKENS
from support.story import card

HOSTILE = '=1+1 <b>"x"</b> \\ \x1b[2J\n\x00\u202e{a}'


def batch(change=lambda report: None):
    body = json.loads(msgspec.json.encode(Batch(1, [LoadNode("node", 1, time.time()).report(time.time())])))
    change(body["reports"][0])
    return json.dumps(body).encode()


def gpu_of(report):
    return report["reading"]["gpus"][0]


def test_exceeding_each_limit_gives_a_4xx_and_the_server_keeps_running(lab):
    server = lab.server("serve", env={"MALLOC_ARENA_MAX": "2"})
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (GIB, GIB))
    zipped = {"Content-Encoding": "gzip"}
    refused = {
        "declared size": (b"", {"Content-Length": str(GIB)}, 413),
        "size once unpacked": (gzip.compress(b" " * 64 * MIB, 1) * 16, zipped, 413),
        "broken gzip": (b"plain", zipped, 400),
        "other encoding": (batch(), {"Content-Encoding": "br"}, 415),
        "nesting": (b'{"version":1,"reports":[],"x":' + b"[" * MIB, {}, 400),
        "not UTF-8": (batch().replace(b"python", b"\xff"), {}, 400),
        "GPUs": (batch(lambda r: r["reading"].update(gpus=[gpu_of(r)] * (MAX_GPUS + 1))), {}, 422),
        "processes": (
            batch(lambda r: gpu_of(r).update(processes=gpu_of(r)["processes"] * MAX_PROCESSES_PER_GPU)),
            {},
            422,
        ),
        "name": (batch(lambda r: r.update(node="n" * 254)), {}, 422),
        "bytes": (batch(lambda r: gpu_of(r).update(used_bytes=2**70)), {}, 422),
        "uneven envelope": (batch(lambda r: r["envelopes"][0].update(min_bytes=[])), {}, 422),
        "newer format": (batch().replace(b'"version": 1', b'"version": 2'), {}, 409),
    }
    for name, (body, headers, status) in refused.items():
        answer = server.call("POST", "reports", body, TOKENS["agent"], headers)
        assert (answer.status, bool(answer.json["error"])) == (status, True), name

    assert server.call("POST", "claims", {"model": "x" * 100_000}).status == 413
    assert "needs a unit" in server.call("POST", "claims", {"mem": 20}).text
    assert server.call("POST", "reports", gzip.compress(batch()), TOKENS["agent"], zipped).status == 200
    assert "Traceback" not in server.log()


def test_a_newer_agents_extra_fields_are_ignored(lab):
    body = batch(lambda report: gpu_of(report).update(added_later={"a": [1]}))
    assert lab.server("serve").call("POST", "reports", body, TOKENS["agent"]).status == 200


def test_the_rate_of_reports_is_limited_for_each_node(tell):
    story = tell()
    loud, quiet = story.add("loud", card()), story.add("quiet", card())
    statuses = [story.post(loud.report(story.now)).status for _ in range(601)]
    assert (statuses.count(200), statuses[-1]) == (600, 429)
    assert story.post(quiet.report(story.now)).status == 200
    story.now += 1
    assert story.post(loud.report(story.now)).status == 200


def test_the_rate_of_other_requests_is_limited_for_each_address(tell):
    story = tell(access="token")
    statuses = [story.call("GET", "nodes").status for _ in range(3001)]
    assert (statuses.count(401), statuses[-1]) == (3000, 429)
    assert story.call("GET", "/healthz").status == 200


def test_hostile_names_from_a_report_stay_text(lab, database_url):
    def rename(report):
        report["node"] = HOSTILE
        gpu_of(report)["processes"][0]["identity"].update(user=HOSTILE, name=HOSTILE, command=HOSTILE, pod=HOSTILE)

    server = lab.server("serve", env={"GPUROOM_DB": database_url})
    assert server.call("POST", "reports", batch(rename), TOKENS["agent"]).status == 200

    shown = '=1+1 <b>"x"</b> \\ \\x1b[2J\\n\\x00\\u202e{a}'
    assert server.gpus()[0]["processes"][0]["user"] == shown
    assert shown in lab.run("status").stdout
    assert server.get("processes?user=%00")["processes"] == []


@pytest.mark.timeout(400)
def test_schemathesis_finds_no_server_error_and_no_response_that_violates_its_schema(lab, database_url):
    server = lab.server("serve", env={"GPUROOM_DB": database_url})
    assert server.call("POST", "reports", batch(), TOKENS["agent"]).status == 200
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {TOKENS['admin']}", "--seed=1", "--max-examples=15"),
        *("--checks=not_a_server_error,response_schema_conformance", "--phases=fuzzing", "--suppress-health-check=all"),
    ]
    result = subprocess.run(command, capture_output=True, text=True, cwd=lab.folder)
    assert result.returncode == 0, result.stdout[-4000:] + server.log()[-4000:]
    assert "Traceback" not in server.log()
