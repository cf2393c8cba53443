"""A fault has the same code from the driver to the API, beside the sentence that 512f7a3 reads."""

import ast
import json
from pathlib import Path

from gpuroom_core.wire import faults
from support.fakenvml import GPU_IS_LOST, NOT_SUPPORTED, VERSION_MISMATCH, Fault, Gpu
from support.programs import eventually

ROOT = Path(__file__).parents[3]


def test_codes_reach_the_api(lab):
    lab.driver.set([Gpu(8192)] * 3, [Fault(GPU_IS_LOST, gpu=1), Fault(NOT_SUPPORTED, "nvmlDeviceGetPowerUsage")])
    local = json.loads(lab.run("status", "--json").stdout)["gpus"]
    server = lab.server("up")
    for gpus in (local, server.gpus(3)):
        codes = [(gpu["unavailable_code"], gpu["fault_code"]) for gpu in gpus]
        assert codes == [(None, None), ("unhealthy", "gpu_lost"), (None, None)]
    (node,) = server.get("nodes")["nodes"]
    assert (node["problem_codes"], node["problems"]) == (
        ["no_power"],
        ["no power: not supported by this GPU or driver"],
    )
    assert lab.run("doctor").stdout.count("no power") == 1

    lab.driver.set([Gpu(8192)] * 3, [Fault(VERSION_MISMATCH)])

    eventually(lambda: server.get("nodes")["nodes"][0]["problem_codes"][0] == "version_mismatch")


def test_every_fault_in_the_source_has_a_sentence_with_a_place_for_each_detail():
    paths = [path for package in ("core", "agent", "service", "client") for path in (ROOT / package).rglob("*.py")]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    calls = [node.args for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Fault"]
    made = {(code.value, len(rest[0].elts) if rest else 0) for code, *rest in calls if isinstance(code, ast.Constant)}

    assert len(made) > 25
    assert made <= {(code, sentence.count("{}")) for code, sentence in faults._SENTENCES.items()}
