import os
import subprocess
import threading

import pytest

from gpuroom_agent.processes import attribution
from gpuroom_agent.processes.attribution import Attribution
from gpuroom_agent.sampler.messages import NvmlProcess
from support.programs import eventually


@pytest.fixture
def patient(monkeypatch):
    """On a busy machine, a look-up that blocks on nothing can still take more than a second."""
    monkeypatch.setattr(attribution, "_TIMEOUT_S", 60)


def identify(known, pid, now=0.0):
    return known.identify(NvmlProcess(pid, 1, compute=True), now)


def test_claim_and_ancestry_are_read_and_a_dying_process_stays_itself(lab, patient):
    job, known = lab.job(env={"GPUROOM_CLAIM": "abc"}), Attribution()
    living = identify(known, job.pid)
    job.kill()
    job.wait()
    dead = identify(known, job.pid, 100.0)

    assert (living.identity.claim_id, living.identity.ancestors[0]) == ("abc", os.getpid())
    assert (dead.key, dead.identity) == (living.key, living.identity)


def test_a_process_that_execs_is_described_anew(lab, patient):
    job, known = lab.spawn("sh", "-c", "read go; exec sleep 600", stdin=subprocess.PIPE), Attribution()
    before = identify(known, job.pid)
    job.stdin.close()
    clock = iter(range(5, 10**6, 500))
    after = eventually(lambda: (found := identify(known, job.pid, next(clock))).identity.name == "sleep" and found)
    assert (before.identity.name, after.key) == ("sh", before.key)


def test_outside_the_hosts_namespace_a_pid_is_not_taken_for_whoever_has_it_here(lab, monkeypatch):
    monkeypatch.setattr(attribution, "in_host_pid_namespace", lambda: False)
    identity = identify(Attribution(), lab.job().pid).identity
    assert (identity.user, identity.command) == (None, None)


def test_a_pod_is_named_from_its_cgroup_and_the_kubelets_log_folder(lab, patient):
    uid, container = "1f0c3a52-7b1d-4c55-9e0a-0123456789ab", "ab12" * 16
    roots = [root for root in ("/sys/fs/cgroup/pids", "/sys/fs/cgroup") if os.access(f"{root}/cgroup.procs", os.W_OK)]
    if not roots:
        pytest.skip("making a cgroup needs root")
    group, job = f"{roots[0]}/kubepods-test-{os.getpid()}/pod{uid}/{container}", lab.spawn("sleep", "600")
    (lab.folder / "pods" / f"research_trainer-0_{uid}").mkdir(parents=True)
    os.makedirs(group)
    try:
        with open(f"{group}/cgroup.procs", "w") as members:
            members.write(str(job.pid))
        identity = identify(Attribution(lab.folder / "pods"), job.pid).identity
    finally:
        job.kill()
        job.wait()
        os.removedirs(group)
    assert (identity.namespace, identity.pod, identity.container) == ("research", "trainer-0", container[:12])


def test_a_look_up_that_blocks_leaves_the_user_unknown_until_it_works(lab, monkeypatch):
    directory_is_back, job, known = threading.Event(), lab.job(), Attribution()
    monkeypatch.setattr(attribution, "owner_name", lambda *_: directory_is_back.wait() and "trainer")
    assert identify(known, job.pid).identity.user is None
    directory_is_back.set()
    clock = iter(range(5, 10**6, 500))
    assert eventually(lambda: identify(known, job.pid, next(clock)).identity.user) == "trainer"
