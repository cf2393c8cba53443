"""`gpuroom agent --from` with a real server, and what the commands then show."""

import subprocess
import sys

import pytest

from gpuroom_agent.saved_state import load_state, save_state
from gpuroom_core.units import MIB
from support.exporters import amd, dcgm, mig
from support.lab import TOKENS
from support.programs import eventually, free_port

AGENT_ENV = {"GPUROOM_AGENT_TOKEN": TOKENS["agent"], "GPUROOM_NODE": "this-machine"}


def test_a_mixed_fleet_is_read_by_agents_on_one_machine(lab, serve):
    lab.driver.set([])
    server = lab.server("serve")
    nvidia = serve(dcgm(9000, util=80, pod="train-0", namespace="speech") + dcgm(30_000, 1) + mig(3, index=2))
    for url in (f"kim:secret@{nvidia.address}", serve(amd()).url):
        agent = lab.start("agent", "--from", url, env=AGENT_ENV)
    gpus = server.gpus(5)

    assert [(gpu["node"], gpu["vendor"]) for gpu in gpus] == [("amd1", "AMD")] + [("node1", "NVIDIA")] * 4
    assert {(gpu["peak_bytes"], gpu["processes_known"]) for gpu in gpus} == {(None, False)}
    assert [node["clock_error_seconds"] for node in server.get("nodes")["nodes"]] == [None, None]
    assert (server.get("alerts")["alerts"], (lab.folder / "claims").exists()) == ([], False)
    status = lab.run("status").stdout
    assert ("given to pod speech/train-0" in status, "processes unknown" in status) == (True, True)
    assert ("no process lists or short peaks" in status, "slow" in status) == (True, False)
    doctor = lab.run("doctor")
    assert (doctor.returncode, "the figures of amd1, node1" in doctor.stdout) == (0, True)

    advice = server.get("advice?mem=10G")
    assert (advice["node"], advice["cuda_visible_devices"]) == ("node1", "0")
    assert "processes and short peaks are unknown" in advice["reasons"][0]
    assert "does not give the UUID" in next(line for line in advice["reasons"] if "GPU 2:3" in line)
    for flags in ([], ["--model", "300X"]):
        refused = lab.run("pick", "--any-node", "--mem", "100G", *flags)
        assert (refused.returncode, "CUDA cannot use; ask for it with --model AMD" in refused.stderr) == (4, True)
    picked = lab.run("pick", "--any-node", "--mem", "100G", "--model", "MI300X")
    assert (picked.stdout, "It is an AMD card" in picked.stderr) == ("amd1 0\n", True)

    assert f'uuid="GPU-node1-0"}} {9000 * MIB}' in server.get("/metrics")
    as_dcgm = server.get("/metrics/dcgm")
    assert ('pod="train-0"} 9000' in as_dcgm, "amd1" in as_dcgm) == (True, False)
    assert not any("secret" in log.read_text() for log in lab.folder.glob("*.log"))
    agent.terminate()
    assert agent.wait(30) == 0


def test_an_exporter_may_start_late_and_fail_later(lab, serve):
    server, exporter = lab.server("serve"), serve(dcgm(500, simulated="true"))
    exporter.status = 503
    agent = lab.start("agent", "--from", exporter.url, env=AGENT_ENV)
    eventually(lambda: "HTTP 503" in agent.log.read_text())
    exporter.status = 200
    assert server.wait_for("used_bytes", [500 * MIB])[0]["simulated"]

    exporter.status = 404
    server.wait_for("used_bytes", [None])
    (alert,) = server.get("alerts")["alerts"]
    assert (alert["severity"], "HTTP 404" in alert["summary"]) == ("warning", True)
    assert lab.run("pick", "--any-node").returncode == 4
    assert "FAIL  exporters    node1: " in lab.run("doctor", env={"GPUROOM_NODE": "node1"}).stdout


def test_with_a_name_the_agent_reports_an_exporter_that_is_down(lab):
    server = lab.server("serve")
    lab.agent("named", "--from", f"127.0.0.1:{free_port()}")
    (alert,) = eventually(lambda: server.get("alerts")["alerts"])
    assert (alert["node"], alert["severity"], "connection refused" in alert["summary"]) == ("named", "warning", True)


@pytest.mark.parametrize(
    ("page", "words"),
    [
        (dcgm(host="a") + dcgm(host="b"), "several hosts (a, b)"),
        (dcgm(Hostname=None), "name no host"),
        ("node_load1 3\n", "port 9400"),
    ],
    ids=["several", "nameless", "other"],
)
def test_a_mistake_ends_the_agent_with_its_fix(lab, serve, page, words):
    result = lab.run("agent", "--from", serve(page).url)
    assert (result.returncode, words in result.stderr) == (1, True)


def test_a_reboot_of_the_agents_machine_is_none_of_the_node(tmp_path):
    path = tmp_path / "state"
    state = load_state(path, "node")
    state.boot = "an earlier boot"
    save_state(path, state)
    assert load_state(path, "node", is_this_machine=False).agent == state.agent != load_state(path, "node").agent


def test_the_plain_agent_imports_none_of_this():
    script = "import sys, gpuroom.commands.agent; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in modules if "exporter" in name or name in ("requests", "prometheus_client")] == []
