"""Commands when the server is unreachable, slow, or does not know the node."""

import json
import time

import pytest

from gpuroom_service.store.writer import WRITE_TIMEOUT_S
from support.fakenvml import UNKNOWN, Fault, Gpu
from support.lab import TOKENS


def test_a_node_that_joined_as_managed_stays_so_without_its_server(tell, lab):
    url, tokens = tell().settings.own_url, f"{TOKENS['agent']} {TOKENS['user']}"
    assert lab.run("join", "--url", url, "--managed", "--root", lab.folder, input=tokens).returncode == 0
    lab.env["GPUROOM_CONFIG"] = str(lab.folder / "etc/gpuroom/config.toml")  # nothing listens at GPUROOM_URL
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


def test_a_claim_that_the_server_grants_as_late_as_it_can_is_used(lab, proxy):
    """The server may wait this long for its database. A client that timed out earlier would make a second claim."""
    lab.driver.set([Gpu(8192)])
    server = lab.server("up")
    server.gpus(1)
    late = proxy(server.url)
    late.change_answer = lambda route, body: time.sleep(WRITE_TIMEOUT_S) or body

    result = lab.run("pick", "--mem", "1G", "--url", late.url)

    assert (result.stdout, "warning" in result.stderr) == ("0\n", False)
    assert [claim["id"] for claim in server.get("claims")["claims"]] == [f.stem for f in lab.folder.rglob("*.claim1")]
    assert len(server.get("claims")["claims"]) == 1


@pytest.mark.parametrize("flags", [(), ("--node", "here")])
def test_status_and_pick_both_use_the_driver_if_the_server_does_not_know_the_node(lab, flags):
    lab.driver.set([Gpu(8192, unlisted_mib=7000), Gpu(8192)])
    lab.server("serve")
    lab.env["GPUROOM_NODE"] = "here"

    picked, status = lab.run("pick", *flags), lab.run("status", "--json", *flags)

    assert (picked.stdout, [gpu["claimed_bytes"] > 0 for gpu in json.loads(status.stdout)["gpus"]]) == (
        "1\n",
        [False, True],
    )
    assert all("Reading this machine's driver directly" in result.stderr for result in (picked, status))


@pytest.mark.parametrize("command", ["pick", "status", "top", "why"])
@pytest.mark.parametrize("server_runs", [False, True])
def test_a_question_about_another_node_is_never_answered_from_this_one(lab, command, server_runs):
    lab.driver.set([Gpu(8192)])
    assert lab.run("run", "--", "true").returncode == 0
    if server_runs:
        lab.server("serve")

    result = lab.run(command, "--node", "elsewhere")

    assert (result.returncode != 0, "driver directly" in result.stderr) == (True, False)


def test_mem_auto_starts_its_job_if_the_server_refuses_to_list_earlier_runs(lab, proxy):
    lab.driver.set([Gpu(8192)])
    server = lab.server("up")
    server.gpus(1)
    busy = proxy(server.url)
    busy.change_answer = lambda route, body: (429, {"error": "Too many requests."}) if route == "runs" else body

    result = lab.run("run", "--mem", "auto", "--url", busy.url, "--", "echo", "started")

    assert (result.stdout, "warning" in result.stderr) == ("started\n", False)
