"""The uid of a process in a container need not be that of the user who started it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuroom_agent.processes.accounts import user_name
from support.containers import CONTAINER_ID, POD_UID, sleep_as, sleeping
from support.fakenvml import Gpu, Proc
from support.lab import GPUROOM
from support.programs import eventually

IMAGE_UID, STARTER_UID = 1, 2
IMAGE_USER, STARTER = user_name(IMAGE_UID), user_name(STARTER_UID)


def owner(identity):
    return identity.user, identity.user_is_uncertain


@pytest.mark.parametrize(
    ("uid", "place", "expected"),
    [
        (IMAGE_UID, {}, (IMAGE_USER, True)),
        (IMAGE_UID, {"cgroup": f"kubepods/pod{POD_UID}/{CONTAINER_ID}"}, (IMAGE_USER, True)),
        (0, {}, ("root", False)),
        (IMAGE_UID, {"cgroup": f"libpod-{CONTAINER_ID}.scope", "login": STARTER_UID}, (STARTER, False)),
        (0, {"cgroup": f"libpod-{CONTAINER_ID}.scope", "login": STARTER_UID}, (STARTER, False)),
        (STARTER_UID, {"cgroup": "slurmstepd.scope/job_7/step_0"}, (STARTER, False)),
        (STARTER_UID, {"cgroup": "session-3.scope", "login": IMAGE_UID}, (STARTER, False)),
    ],
    ids=["docker", "pod", "root in docker", "podman", "root in podman", "slurm", "su on the host"],
)
def test_only_a_uid_that_a_container_may_have_chosen_is_uncertain(containers, identity_of, uid, place, expected):
    assert owner(identity_of(containers.start(uid, **place))) == expected


def test_a_login_inside_the_container_proves_nothing(lab, containers, identity_of):
    sshd = ["sh", "-c", '"$@"; true', "sh"]
    job = lab.spawn(*containers.entering(), *sshd, *containers.entering(login=IMAGE_UID), *sleep_as(IMAGE_UID))
    assert owner(identity_of(sleeping(job.pid))) == (IMAGE_USER, True)


@pytest.mark.parametrize(
    ("uid_map", "expected"),
    [(f"0 {STARTER_UID} 1\n1 100000 65536\n", (STARTER, False)), ("0 100001 65536\n", ("101001", True))],
    ids=["rootless", "remapped by the daemon"],
)
def test_a_rootless_container_belongs_to_the_user_of_its_namespace(lab, containers, identity_of, uid_map, expected):
    script = (
        "import ctypes, os; assert ctypes.CDLL(None).unshare(0x10000000) == 0; print(flush=True); input(); "
        "os.setuid(1000); print(flush=True); input()"
    )
    job = lab.spawn(*containers.entering(), sys.executable, "-c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    job.stdout.readline()
    Path(f"/proc/{job.pid}/uid_map").write_text(uid_map)
    os.write(job.stdin.fileno(), b"\n")
    job.stdout.readline()

    assert owner(identity_of(job.pid)) == expected


def claimed_by(lab, uid, *command):
    """Starts `run`, and gives its claim file to this user. Returns the job's PID and the file."""
    lab.driver.set([Gpu(24576)])
    pid = sleeping(lab.spawn(*command).pid)
    path = eventually(lambda: next((p for p in lab.folder.rglob("*.claim1") if "started_ticks" in p.read_text()), None))
    os.chown(path, uid, uid)
    return pid, path


@pytest.mark.parametrize("uid", [IMAGE_UID, STARTER_UID, 0], ids=["the image's", "docker run --user", "root"])
def test_a_claim_names_the_user_of_a_container_also_after_it_has_ended(lab, containers, identity_of, uid):
    _, path = claimed_by(lab, STARTER_UID, GPUROOM, "run", "--", *sleep_as(0))
    pid = containers.start(uid, env={"GPUROOM_CLAIM": path.stem})

    during = identity_of(pid)
    path.unlink()

    assert owner(during) == owner(identity_of(pid)) == (STARTER, False)


def test_a_claim_that_was_made_inside_the_container_proves_nothing(lab, containers, identity_of):
    pid, _ = claimed_by(lab, IMAGE_UID, *containers.entering(), GPUROOM, "run", "--", *sleep_as(IMAGE_UID))
    assert owner(identity_of(pid)) == (IMAGE_USER, True)


def test_a_claim_of_the_rest_api_names_the_user_and_the_commands_mark_a_guess(lab, containers):
    lab.driver.set([Gpu(24576)])
    server = lab.server("up")
    server.gpus(1)
    claim_id = server.call("POST", "claims", {"mem": "2G", "user": "alice"}).json["id"]
    claimed, other = containers.start(IMAGE_UID, env={"GPUROOM_CLAIM": claim_id}), containers.start(IMAGE_UID)
    lab.driver.set([Gpu(24576, [Proc(claimed, 1000), Proc(other, 1000)])])

    def owners():
        return {p["pid"]: (p["user"], p["user_is_uncertain"]) for p in server.get("processes")["processes"]}

    eventually(lambda: owners() == {claimed: ("alice", False), other: (IMAGE_USER, True)})
    for command in ("status", "top"):
        shown = lab.run(command).stdout
        assert (f"{IMAGE_USER}?" in shown, "alice?" in shown) == (True, False), shown


def test_an_agent_inside_the_same_container_has_the_same_accounts(lab, containers):
    lab.driver.set([Gpu(24576, [Proc(containers.start(IMAGE_UID), 1000)])])
    status = lab.spawn(*containers.entering(), GPUROOM, "status")
    status.wait(60)
    assert f" {IMAGE_USER} " in status.log.read_text()
