"""A refusal names the nodes that have room, with a command to copy."""

import shlex
import subprocess

import pytest

from gpuroom.terminal.refusal import command_on
from support.fakenvml import Gpu


@pytest.fixture
def cluster(lab):
    server = lab.server("serve")
    lab.driver.set([Gpu(24576, unlisted_mib=20000)])
    lab.drivers = {name: lab.new_driver(name) for name in ("large", "it's small", "full")}
    for driver, gpu in zip(lab.drivers.values(), (Gpu(81920), Gpu(24576), Gpu(8192)), strict=True):
        driver.set([gpu])
    for name, driver in {"here": lab.driver, **lab.drivers}.items():
        lab.agent(name, driver=driver, env={"GPUROOM_DATA": str(lab.folder / f"data-{name}")})
    server.gpus(4)


@pytest.mark.parametrize("flags", [["--node", "here"], ["--wait", "1s"]])
def test_the_command_runs_the_same_job_on_the_best_other_node(lab, cluster, flags):
    (folder := lab.folder / "my $work").mkdir()
    job = ["sh", "-c", 'echo "$PWD $0"', "it's --node"]

    result = lab.run("run", "--mem", "20G", *flags, "--", *job, cwd=folder)

    ssh, _, node, remote = shlex.split(result.stderr.splitlines()[-1])
    assert (result.returncode, ssh, node) == (4, "ssh", "large")
    assert "The nodes large, it's small have room" in result.stderr
    there = lab.spawn(
        "sh", "-c", remote, env=lab.drivers["large"].env | {"PATH": "/usr/bin:/bin"}, stdout=subprocess.PIPE
    )
    assert there.communicate(timeout=60)[0].decode() == f"{folder} it's --node\n"


def test_the_command_has_no_secret_and_a_node_s_name_is_no_option():
    command = command_on("-oProxyCommand=x", ["run", "--notify=ntfy://topic", "--", "train", "--token", "hunter2"])
    assert shlex.split(command)[:4] == ["ssh", "-t", "--", "-oProxyCommand=x"]
    assert command.endswith("gpuroom run --notify SECRET -- train --token SECRET'")
