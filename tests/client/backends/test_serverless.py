"""`run` and `pick` while the server is away."""

import tomllib
from pathlib import Path

import pytest

from gpuroom.admin.joining.system_config import with_keys
from gpuroom.launch.selection import ANSWER_WITHIN_S
from gpuroom_service.store.writer import WRITE_TIMEOUT_S
from support.fakenvml import UNKNOWN, Fault, Gpu
from support.lab import TOKENS


def test_a_node_that_joined_as_managed_stays_so_without_its_server(tell, lab):
    url, tokens = tell().settings.own_url, f"{TOKENS['agent']} {TOKENS['user']}"
    assert lab.run("join", "--url", url, "--managed", "--root", lab.folder, input=tokens).returncode == 0
    lab.env["GPUROOM_CONFIG"] = str(lab.folder / "etc/gpuroom/config.toml")  # GPUROOM_URL leads nowhere
    lab.driver.set([Gpu(8192)])

    refused = lab.run("run", "--", "true")

    assert (refused.returncode, "Slurm or Kubernetes" in refused.stderr) == (4, True)
    assert "the server's claims and drains" in refused.stderr
    assert lab.run("pick", env={"SLURM_JOB_ID": "7"}).stdout == "0\n"


@pytest.mark.parametrize("server_knows_no_node", [False, True])
def test_a_driver_that_names_its_gpus_but_cannot_read_them_is_given_as_the_cause(lab, server_knows_no_node):
    if server_knows_no_node:
        lab.server("serve")
    lab.driver.set([Gpu(8192)], [Fault(UNKNOWN, "nvmlDeviceGetMemoryInfo")])

    for command in (["pick"], ["run", "--", "true"]):
        result = lab.run(*command)
        assert (result.returncode != 0, "the driver answers 'unknown error'" in result.stderr) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        'node = "n"',
        "[agent]  # ours\nmanaged = false\n[server]\nport = 1",
        '[server]\nport = 1\n[agent]\nspool_size = "1G"',
        "agent.managed = true",
    ],
)
def test_recording_that_keeps_the_rest_of_the_config(text):
    before, after = tomllib.loads(text), tomllib.loads(with_keys(text, {"managed": True}, Path("config.toml"), "agent"))
    assert after == before | {"agent": before.get("agent", {}) | {"managed": True}}


def test_a_caller_outwaits_a_slow_server():
    assert ANSWER_WITHIN_S >= WRITE_TIMEOUT_S + 1
