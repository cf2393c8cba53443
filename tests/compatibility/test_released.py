"""512f7a3, installed from the git history, works together with this version."""

import json
import subprocess
import sys

import pytest

from gpuroom_core.units import GIB, MIB
from support.fakenvml import GPU_IS_LOST, Fault, Gpu, Proc
from support.lab import TOKENS
from support.programs import eventually, free_port

ADMIN = {"GPUROOM_TOKEN": TOKENS["admin"]}


@pytest.fixture(params=["old clients", "old server"])
def mixed(request, lab, released):
    """The installation for the clients and the agent, and the one for the server."""
    return (released, lab) if request.param == "old clients" else (lab, released)


def succeeds(installation, *arguments, **options):
    result = installation.run(*arguments, **options)
    assert (result.returncode, "warning" in result.stderr) == (0, False), (arguments, result.stdout, result.stderr)
    return result.stdout


def start_job(installation, *flags):
    """A job under `run` that ends with the status that it reads. Returns the wrapper and the job's PID."""
    script = "import os, sys; print(os.getpid(), flush=True); sys.exit(int(input()))"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    wrapper = installation.start("run", *flags, "--", sys.executable, "-c", script, **pipes)
    return wrapper, int(wrapper.stdout.readline())


def test_the_released_installation_is_not_this_checkout(released, released_python):
    script = "import gpuroom_agent.courier as module; print(module.__file__)"
    assert subprocess.check_output([released_python, "-c", script], text=True).startswith(
        str(released_python.parents[1])
    )


def test_the_agent_and_the_commands_work_with_the_other_versions_server(lab, mixed, webhook):
    clients, host = mixed
    crowded = Gpu(12189, [Proc(lab.job().pid, 12097, sm=76)], util=76)
    lab.driver.set([crowded, Gpu(12189), Gpu(12189)], [Fault(GPU_IS_LOST, gpu=2)])
    server = host.server("serve", "--webhook", webhook.url)
    clients.agent("node")
    eventually(lambda: len(webhook.alerts()) == 2)

    status = json.loads(succeeds(clients, "status", "--json"))
    assert (status["server"], status["gpus"][0]["used_bytes"]) == (server.url, 12097 * MIB)
    assert "fallen off the bus" in status["gpus"][2]["unavailable"]
    assert all("near_oom" in succeeds(clients, command) for command in ("status", "alerts"))
    assert "11.8/11.9" in succeeds(clients, "top")
    assert "it reports as 'node'" in clients.run("doctor").stdout
    assert succeeds(clients, "pick", "--mem", "1G") == "1\n"
    assert json.loads(clients.run("pick", "--mem", "11G", "--json").stdout)["code"] == "no_room"

    wrapper, pid = start_job(clients, "--mem", "4G")
    lab.driver.set([crowded, Gpu(12189, [Proc(pid, 3000)]), Gpu(12189)])
    eventually(lambda: 3000 * MIB in [claim["used_bytes"] for claim in server.gpus()[1]["claims"]])
    lab.driver.set([crowded, Gpu(12189), Gpu(12189)])
    wrapper.communicate("3\n", timeout=60)
    assert [run["exit_status"] for run in server.get("runs")["runs"]] == [3]
    assert 4 * GIB not in [claim["claimed_bytes"] for claim in server.get("claims")["claims"]]
    eventually(lambda: server.get("processes?state=ended")["processes"])
    elsewhere = {"GPUROOM_DATA": str(lab.folder / "no-records")}
    assert json.loads(succeeds(clients, "why", pid, "--json", env=elsewhere))["exit_status"] == 3

    assert json.loads(succeeds(clients, "usage", "--json"))["usage"]
    assert "near_oom" in succeeds(clients, "silence", "--kind", "near_oom", env=ADMIN)
    assert "near_oom" in succeeds(clients, "silence", "list")
    assert "delivered" in succeeds(clients, "alerts", "test", env=ADMIN)
    succeeds(clients, "drain", "node", "--reason", "fan", env=ADMIN)
    assert server.get("nodes")["nodes"][0]["drained"] == "fan"
    assert "still reporting" in clients.run("forget", "node", env=ADMIN).stderr


def test_top_sorts_and_filters_for_a_server_that_cannot(lab, released):
    small, large = lab.job().pid, lab.job().pid
    lab.driver.set([Gpu(12189, [Proc(small, 1024)]), Gpu(12189), Gpu(12189, [Proc(large, 4096)])])
    released.server("up").wait_for("used_bytes", [GIB, 0, 4 * GIB])

    rows = succeeds(lab, "top", "--mine", "--sort", "memory").partition("COMMAND\n")[2].splitlines()[:-1]

    assert [row.split()[0] for row in rows] == ["2", str(large), "0", str(small)]
    assert "/bin/" not in rows[1]


def test_each_version_sees_the_others_claim_files_and_run_records(lab, mixed):
    writer, reader = mixed
    lab.driver.set([Gpu(12189)])
    wrapper, pid = start_job(writer, "--mem", "8G")

    assert [reader.run("pick", "--mem", size).returncode for size in ("8G", "1G")] == [4, 0]
    wrapper.communicate("3\n", timeout=60)
    assert json.loads(reader.run("why", pid, "--json").stdout)["exit_status"] == 3


def test_a_launch_without_the_server_sees_the_claim_that_the_other_version_got_from_it(lab, mixed):
    holder, other = mixed
    lab.driver.set([Gpu(12189)])
    server = lab.server("serve")
    lab.agent("node")
    server.gpus(1)
    wrapper, _ = start_job(holder, "--mem", "8G")
    no_server = {"GPUROOM_URL": f"http://127.0.0.1:{free_port()}"}

    eventually(lambda: other.run("pick", "--mem", "8G", "--no-claim", env=no_server).returncode == 4)
    wrapper.communicate("0\n", timeout=60)
    eventually(lambda: other.run("pick", "--mem", "8G", "--no-claim", env=no_server).returncode == 0)


def test_a_claim_from_an_outage_reaches_the_server_if_the_agent_or_the_launch_is_old(lab, mixed):
    agent, launcher = mixed
    lab.driver.set([Gpu(12189)])
    server = lab.server("serve")
    agent.agent("node")
    server.gpus(1)
    server.stop()
    start_job(launcher, "--mem", "8G")

    server.start()
    eventually(lambda: [claim["claimed_bytes"] for claim in server.get("claims")["claims"]] == [8 * GIB], 60)


def test_each_version_reads_the_config_that_the_others_join_wrote(lab, mixed, tell):
    joiner, reader = mixed
    url, tokens = tell().settings.own_url, f"{TOKENS['agent']} {TOKENS['user']}"
    assert joiner.run("join", "--url", url, "--managed", "--root", lab.folder, input=tokens).returncode == 0
    config = {"GPUROOM_CONFIG": str(lab.folder / "etc/gpuroom/config.toml"), "GPUROOM_URL": None}
    assert succeeds(reader, "alerts", env=config) == "No alert is firing.\n"


def test_an_upgrade_repeats_no_alert_and_still_sends_its_end(lab, released, webhook, database_url):
    arguments = ("serve", "--webhook", webhook.url, *(("--db", database_url) if database_url else ()))
    first, second = lab.job(), lab.job()
    lab.driver.set([Gpu(10000, [Proc(first.pid, 9900)]), Gpu(10000, [Proc(second.pid, 9900)])])
    old = released.server(*arguments)
    agent = released.agent("node")
    eventually(lambda: len(webhook.alerts()) == 2)
    webhook.status = 503
    lab.driver.set([Gpu(10000, [Proc(first.pid, 9900)]), Gpu(10000)])
    eventually(lambda: "retried" in old.log())
    agent.terminate()
    old.stop()

    webhook.status = 200
    lab.server(*arguments)
    eventually(lambda: len(webhook.alerts()) == 3)
    lab.driver.set([Gpu(10000), Gpu(10000)])
    lab.agent("node")
    eventually(lambda: len(webhook.alerts()) == 4)

    told = [(alert["labels"]["gpu"], alert["status"]) for alert in webhook.alerts()]
    assert (sorted(told[:2]), told[2:]) == ([("0", "firing"), ("1", "firing")], [("1", "resolved"), ("0", "resolved")])
    assert len({alert["fingerprint"] for alert in webhook.alerts()}) == 2


def test_an_upgrade_keeps_the_database_the_agents_state_and_its_spool(lab, released, database_url):
    job, database = lab.job(), {"GPUROOM_DB": database_url}
    lab.driver.set([Gpu(12189, [Proc(job.pid, 12097)]), Gpu(12189)])
    server = released.server("serve", env=database)
    token = released.run("token", "create", "lab", "--role", "admin", env=database).stdout.strip()
    agent = released.agent("node")
    (alert,) = eventually(lambda: server.get("alerts")["alerts"])
    (process,) = server.get("processes")["processes"]
    claim = server.call("POST", "claims", {"mem": "5G", "ttl_seconds": 600}).json
    assert server.call("POST", "silences", {"kind": "leak"}, token).status == 201
    server.stop()
    lab.driver.set([Gpu(12189, [Proc(job.pid, 12000)]), Gpu(12189, unlisted_mib=4321)])
    eventually(lambda: any(str(4321 * MIB) in path.read_text() for path in lab.folder.glob("data/*/spool/*.json")))
    agent.terminate()
    agent.wait(30)
    lab.driver.set([Gpu(12189, [Proc(job.pid, 11900)]), Gpu(12189)])

    server = lab.server("serve", env=database)
    lab.agent("node")

    (after,) = eventually(lambda: (gpu := server.gpus()[0])["used_bytes"] == 11900 * MIB and gpu["processes"])
    assert (after["id"], after["peak_bytes"]) == (process["id"], 12097 * MIB)
    assert alert["id"] in [each["id"] for each in server.get("alerts")["alerts"]]
    assert [silence["kind"] for silence in server.get("silences")["silences"]] == ["leak"]
    assert server.call("PUT", f"claims/{claim['id']}", token=claim["secret"]).json["cuda_visible_devices"] == "1"
    assert server.call("GET", "server", token=token).json["role"] == "admin"
    assert 12097 * MIB in [point["max_bytes"] for point in server.get("history?gpu=0")["points"]]
    eventually(lambda: 4321 * MIB in [point["max_bytes"] for point in server.get("history?gpu=1")["points"]])
