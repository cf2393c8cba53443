import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from gpuroom_agent.processes import attribution, owner
from gpuroom_agent.processes.attribution import Attribution
from gpuroom_agent.sampler.messages import NvmlProcess
from support.programs import eventually, need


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


def test_a_look_up_that_blocks_leaves_the_user_unknown_until_it_works(lab, monkeypatch):
    ldap_is_up, job, lookup = threading.Event(), lab.job(), Attribution()
    monkeypatch.setattr(owner, "owner_name", lambda *_: ldap_is_up.wait() and "trainer")
    assert identify(lookup, job.pid).identity.user is None
    ldap_is_up.set()
    clock = iter(range(5, 10**6, 500))
    assert eventually(lambda: identify(lookup, job.pid, next(clock)).identity.user) == "trainer"


def test_a_blocked_look_up_does_not_hold_up_other_processes_and_is_not_started_twice(lab, monkeypatch):
    stuck, other, lookup, released, calls = lab.job(), lab.job(), Attribution(), threading.Event(), []

    def owner_name(uid, pid):
        calls.append(pid)
        return "trainer" if pid == other.pid or released.wait() else None

    monkeypatch.setattr(owner, "owner_name", owner_name)
    users = [identify(lookup, stuck.pid, now).identity.user for now in (0, 500, 1000)]
    monkeypatch.setattr(attribution, "_TIMEOUT_S", 60)
    users.append(identify(lookup, other.pid).identity.user)
    eventually(lambda: stuck.pid in calls)
    released.set()

    assert (users, calls.count(stuck.pid)) == ([None, None, None, "trainer"], 1)


def test_one_thread_reads_all_processes_and_ends_with_its_owner(lab, long_timeout, monkeypatch):
    threads, lookup = set(), Attribution()
    monkeypatch.setattr(owner, "owner_name", lambda *_: threads.add(threading.current_thread()))
    for _ in range(5):
        identify(lookup, lab.job().pid)
    del lookup

    (thread,) = threads
    thread.join(30)
    assert not thread.is_alive()


def test_the_key_and_the_age_come_from_the_start_time(lab, long_timeout):
    """A saved state of an earlier version has these keys."""
    started_at = (process := psutil.Process(lab.job().pid)).create_time()
    sample = identify(Attribution(), process.pid)
    assert sample.key == f"{process.pid}/{started_at - psutil.boot_time():.2f}"
    assert sample.age_s == pytest.approx(time.time() - started_at, abs=5)


def test_a_folder_that_the_kernel_has_made_again_is_not_a_new_process(lab, long_timeout, monkeypatch):
    job, lookup = lab.job(), Attribution()
    before = identify(lookup, job.pid)
    monkeypatch.setattr(attribution, "_inode", lambda path: 1)
    assert identify(lookup, job.pid, 1.0).identity is before.identity


# It runs in a PID namespace of its own, where it can choose the next PID.
REUSE = """
import subprocess, time
from gpuroom_agent.processes import attribution
from gpuroom_agent.sampler.messages import NvmlProcess
attribution._TIMEOUT_S, attribution.in_host_pid_namespace = 60, lambda: True
lookup = attribution.Attribution()
for now, seconds in enumerate(["600", "601"]):
    with open("/proc/sys/kernel/ns_last_pid", "w") as file:
        file.write("99")
    job = subprocess.Popen(["sleep", seconds])
    time.sleep(0.5)
    sample = lookup.identify(NvmlProcess(100, 1, compute=True), now)
    print(sample.key, sample.identity.command)
    job.kill()
    job.wait()
"""


def test_a_pid_that_is_reused_between_two_lists_is_a_new_process(lab):
    need("unshare")
    if os.getuid() or not Path("/proc/sys/kernel/ns_last_pid").exists():
        pytest.skip("choosing a PID needs root")
    script = lab.spawn("unshare", "--pid", "--fork", "--mount-proc", sys.executable, "-c", REUSE)
    script.wait(60)

    keys, commands = zip(*(line.split(" ", 1) for line in script.log.read_text().splitlines()), strict=True)

    assert (len(set(keys)), commands) == (2, ("sleep 600", "sleep 601"))
