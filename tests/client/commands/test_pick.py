import json
import os
import subprocess
import sys

import pytest

from gpuroom.launch.visibility import VisibleGpu, allowed
from support.fakenvml import HANG, Delay, Fault, Gpu
from support.programs import eventually


@pytest.fixture(params=["server", "no server"])
def machine(request, lab):
    """Sets the driver's GPUs, with a server or with none."""

    def equip(gpus, faults=()):
        lab.driver.set(gpus, faults)
        if request.param == "server":
            lab.server("up").gpus(len(gpus))
        return lab

    return equip


def test_eight_picks_at_once_get_eight_gpus(machine):
    lab = machine([Gpu(81920)] * 8)
    picks = [lab.start("pick", stdout=subprocess.PIPE) for _ in range(8)]

    assert sorted(int(pick.communicate()[0]) for pick in picks) == list(range(8))
    assert lab.run("pick").returncode == 4
    assert lab.run("status").stdout.count("claimed by") == 8


def test_only_gpus_of_an_inherited_allocation_are_chosen(machine):
    lab = machine([Gpu(24576)] * 4 + [Gpu(24576, unlisted_mib=20000)] * 3 + [Gpu(24576)])

    def pick(visible, *flags):
        result = lab.run("pick", "--mem", "20G", *flags, env={"CUDA_VISIBLE_DEVICES": visible})
        return result.stdout.strip(), result.returncode

    assert pick("4,5,6,7") == ("7", 0)
    assert pick("4,5,6,7") == ("-1", 4)
    assert pick("") == ("-1", 4)
    assert pick(lab.driver.uuid(1)[:14], "--no-claim") == ("1", 0)
    assert pick("1", "--uuid") == (lab.driver.uuid(1), 0)


def test_differing_cards_need_the_pci_order(machine):
    lab = machine([Gpu(2048, name="Quadro P620"), Gpu(8192, name="GeForce RTX 2070 SUPER")])
    environment = lab.run("run", "--mem", "4G", "--", "env").stdout.splitlines()

    assert {"CUDA_VISIBLE_DEVICES=1", "CUDA_DEVICE_ORDER=PCI_BUS_ID"} <= set(environment)
    assert "CUDA_DEVICE_ORDER" in lab.run("pick", "--no-claim").stderr
    assert "CUDA_DEVICE_ORDER" not in lab.run("pick", "--no-claim", env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}).stderr
    assert lab.run("pick", "--mem", "1G", "--model", "p620").stdout == "0\n"


def test_nvlink_neighbours_and_compute_modes(machine):
    lab = machine([Gpu(8192, island=1), Gpu(8192, island=2), Gpu(8192, island=1), Gpu(8192, island=2, compute_mode=2)])
    answer = json.loads(lab.run("pick", "-n", "2", "--json").stdout)
    assert (answer["cuda_visible_devices"], "NVLink" in answer["reasons"][0]) == ("0,2", True)


def test_a_blocked_gpu_causes_no_hang_and_leaves_no_process_running(lab):
    lab.driver.set([Gpu(8192)] * 2, [Fault(HANG, gpu=1)])
    assert "does not answer" in lab.run("status").stdout
    assert lab.run("run", "--", "printenv", "CUDA_VISIBLE_DEVICES").stdout == "0\n"
    assert lab.run("pick").stdout == "0\n"

    def left():
        environments = map("/proc/{}/environ".format, filter(str.isdigit, os.listdir("/proc")))
        return subprocess.run(["grep", "-ls", str(lab.driver.state), *environments], capture_output=True).stdout

    # A stuck sampler is killed but not waited for, and it exits only when it is next scheduled.
    assert eventually(lambda: left() == b"")


def test_a_container_with_a_renumbered_subset_and_another_name_gets_its_own_index(lab):
    lab.driver.set([Gpu(8192), Gpu(8192), Gpu(8192, unlisted_mib=8000), Gpu(8192)])
    server, container = lab.server("up", "--node", "host", "--managed"), lab.new_driver("container")
    server.gpus(4)
    container.set([Gpu(8192, uuid=lab.driver.uuid(1)), Gpu(8192, unlisted_mib=8000, uuid=lab.driver.uuid(2))])

    assert lab.run("pick", env=container.env).stdout == "0\n"
    assert [bool(gpu["claims"]) for gpu in server.gpus()] == [False, True, False, False]
    assert "Slurm or Kubernetes" in lab.run("pick", "--any-node").stderr
    assert "Slurm or Kubernetes" in lab.run("pick").stderr
    assert lab.run("pick", env={"SLURM_JOB_ID": "7"}).stdout == "3\n"


def test_without_a_server_it_says_so_and_warns_only_if_one_was_set_up(lab):
    lab.driver.set([Gpu(8192)])
    result = lab.run("pick", "--no-claim")
    assert (result.stdout, "warning: No answer" in result.stderr, "no neighbour's history" in result.stderr) == (
        "0\n",
        True,
        True,
    )
    lab.server("serve")
    assert "No agent reports" in lab.run("pick").stderr


def test_invalid_files_in_the_claims_folder_do_no_harm(lab):
    lab.driver.set([Gpu(8192)] * 2)
    assert lab.run("pick", umask=0o077).stdout == "1\n"
    folder = lab.folder / "claims"
    (claim,) = folder.iterdir()
    os.mkfifo(folder / "pipe.claim1")
    (folder / "link.claim1").symlink_to("/dev/zero")
    (folder / "folder.claim1").mkdir()
    (folder / "deep.claim1").write_text('{"x":' + "[" * 60000)
    negative = json.loads(claim.read_text()) | {"id": "minus", "held_bytes": {lab.driver.uuid(1): -(2**40)}}
    (folder / "minus.claim1").write_text(json.dumps(negative))

    assert (folder.stat().st_mode & 0o7777, claim.stat().st_mode & 0o777) == (0o1777, 0o644)
    assert [lab.run("pick").stdout for _ in range(2)] == ["0\n", "-1\n"]


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")
def test_another_user_sees_a_claim_but_cannot_remove_it(lab):
    lab.driver.set([Gpu(8192)])
    lab.run("pick")
    script = """
import os, msgspec
from gpuroom_agent.ledger.claim_files import read_claim_files
from gpuroom_agent.ledger.folder import ClaimsFolder
os.setuid(65534)
folder = ClaimsFolder(".")
with folder.locked(20):
    (theirs,) = read_claim_files(folder, None).live
    folder.write("own.claim1", msgspec.structs.replace(theirs, id="own"), 0o644)
folder.remove(f"{theirs.id}.claim1")
print(*sorted(claim.user for claim in read_claim_files(folder, None).live))
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=lab.folder / "claims", capture_output=True, text=True)
    assert result.stdout.split()[0] == "nobody", result.stderr
    assert len(result.stdout.split()) == 2


@pytest.mark.parametrize(
    ("inherited", "uuids"),
    [
        (None, ["GPU-aa", "GPU-ab", "GPU-c", "MIG-d"]),
        ("1, 0", ["GPU-ab", "GPU-aa"]),
        ("0,1,-1,2", ["GPU-aa", "GPU-ab"]),
        ("0,9,1", ["GPU-aa"]),
        ("GPU-a", []),
        ("2", ["GPU-c", "MIG-d"]),
        ("MIG-d", ["MIG-d"]),
        ("NoDevFiles", []),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(inherited, uuids):
    gpus = [
        VisibleGpu(0, "GPU-aa", ""),
        VisibleGpu(1, "GPU-ab", ""),
        VisibleGpu(2, "GPU-c", ""),
        VisibleGpu(2, "MIG-d", ""),
    ]
    assert [gpu.uuid for gpu in allowed(gpus, inherited)] == uuids


def test_the_python_api(machine):
    lab = machine([Gpu(24576)] * 2)
    script = """
import os, sys, types, warnings, gpuroom
with gpuroom.claim(mem="20G") as first:
    assert (os.environ["CUDA_VISIBLE_DEVICES"], os.environ["CUDA_DEVICE_ORDER"]) == ("1", "PCI_BUS_ID")
assert "CUDA_VISIBLE_DEVICES" not in os.environ
assert [gpuroom.pick(mem="20G", n=n).indices for n in (1, 2)] == [(1,), (0, 1)]
try:
    gpuroom.pick(mem="40G")
except gpuroom.NoRoom as refusal:
    print(refusal.reasons[0])
sys.modules["torch"] = types.SimpleNamespace(cuda=types.SimpleNamespace(is_initialized=lambda: True))
gpuroom.pick(mem="1G")
"""
    process = lab.spawn(sys.executable, "-c", script)
    assert process.wait() == 0, process.log.read_text()
    assert "can never fit" in process.log.read_text()
    assert "<string>:12: RuntimeWarning: CUDA has already started" in process.log.read_text()


def test_gpus_that_are_all_slow_to_open_are_not_treated_as_blocked(lab):
    lab.driver.set([Gpu(8192)] * 2)
    lab.server("up").gpus(2)
    slow = lab.new_driver("slow")
    slow.delays = [Delay(1_700_000, "nvmlDeviceGetHandleByIndex")]
    slow.set([Gpu(8192, uuid=lab.driver.uuid(index)) for index in range(2)])
    assert lab.run("pick", "-n", "2", env=slow.env | {"CUDA_VISIBLE_DEVICES": "0,1"}).stdout == "0,1\n"
