import os
import subprocess
import threading

import pytest

from gpuroom_agent.processes import attribution
from gpuroom_agent.processes.attribution import Attribution
from gpuroom_agent.sampler.messages import NvmlProcess
from support.programs import eventually


@pytest.fixture
def long_timeout(monkeypatch):
    """On a busy machine, even a look-up that does not block can take more than a second."""
    monkeypatch.setattr(attribution, "_TIMEOUT_S", 60)


def identify(lookup, pid, now=0.0):
    return lookup.identify(NvmlProcess(pid, 1, compute=True), now)


def test_claim_and_ancestry_are_read_and_an_exited_process_keeps_its_identity(lab, long_timeout):
    job, lookup = lab.job(env={"GPUROOM_CLAIM": "abc"}), Attribution()
    running = identify(lookup, job.pid)
    job.kill()
    job.wait()
    exited = identify(lookup, job.pid, 100.0)

    assert (running.identity.claim_id, running.identity.ancestors[0]) == ("abc", os.getpid())
    assert (exited.key, exited.identity) == (running.key, running.identity)


@pytest.mark.parametrize(("text", "rank"), [("3", 3), ("-1", None), ("9" * 30, None), (None, None)])
def test_the_rank_and_the_stderr_file_are_noted(lab, long_timeout, text, rank):
    job = lab.job(env={"LOCAL_RANK": text})

    identity = identify(Attribution(), job.pid).identity

    assert (identity.local_rank, identity.error_file) == (rank, str(job.log))


def test_a_process_that_execs_is_read_again(lab, long_timeout):
    job, lookup = lab.spawn("sh", "-c", "read go; exec sleep 600", stdin=subprocess.PIPE), Attribution()
    before = identify(lookup, job.pid)
    job.stdin.close()
    clock = iter(range(5, 10**6, 500))
    after = eventually(lambda: (found := identify(lookup, job.pid, next(clock))).identity.name == "sleep" and found)
    assert (before.identity.name, after.key) == ("sh", before.key)


def test_in_a_container_a_host_pid_is_not_matched_to_an_unrelated_process(lab, monkeypatch):
    monkeypatch.setattr(attribution, "in_host_pid_namespace", lambda: False)
    identity = identify(Attribution(), lab.job().pid).identity
    assert (identity.user, identity.command) == (None, None)


def test_a_pod_is_named_from_its_cgroup_and_the_kubelets_log_folder(lab, long_timeout):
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
    ldap_is_up, job, lookup = threading.Event(), lab.job(), Attribution()
    monkeypatch.setattr(attribution, "owner_name", lambda *_: ldap_is_up.wait() and "trainer")
    assert identify(lookup, job.pid).identity.user is None
    ldap_is_up.set()
    clock = iter(range(5, 10**6, 500))
    assert eventually(lambda: identify(lookup, job.pid, next(clock)).identity.user) == "trainer"
