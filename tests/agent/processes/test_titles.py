"""A job that sets its title overwrites its command line and its environment in /proc."""

import subprocess
import sys

import pytest

from support.fakenvml import Gpu
from support.lab import GPUROOM
from support.programs import need

VARIABLES = {"GPUROOM_CLAIM": "abc", "SLURM_JOB_ID": "38", "SLURM_ARRAY_JOB_ID": "36", "SLURM_ARRAY_TASK_ID": "2"}
VARIABLES |= {"LOCAL_RANK": "3", "SPT_NOENV": None}
FACTS = ("abc", "38", "36_2", 3)
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
# Not `exec`, so that the shell stays as the job's parent.
SHELL = ["sh", "-c", '"$@"; true', "sh"]


def retitling(title="VLLM::Worker", before=""):
    """Prints its PID, waits for a line, sets its title, and prints another line."""
    code = f"import os; {before}print(os.getpid(), flush=True); input(); import setproctitle; "
    return [sys.executable, "-c", code + f"setproctitle.setproctitle({title!r}); print(flush=True); input()"]


def set_title(job):
    job.stdin.write("\n")
    job.stdout.readline()


def facts(identity):
    return identity.claim_id, identity.slurm_job, identity.slurm_alias, identity.local_rank


@pytest.mark.parametrize("title", ["VLLM::Worker", "worker 3 of 8", "worker rank=3" + " x" * 400])
def test_what_was_known_before_the_title_is_kept(lab, identity_of, title):
    job = lab.spawn(*retitling(title), env=VARIABLES, **PIPES)
    identity_of(int(job.stdout.readline()))
    set_title(job)

    identity = identity_of(job.pid)

    assert (facts(identity), identity.command) == (FACTS, title)


# If the job has changed a variable, only the entries before that one are overwritten.
@pytest.mark.parametrize("before", ["", "os.environ['SLURM_ARRAY_JOB_ID'] = '36'; "])
def test_a_title_that_was_set_before_the_first_read_is_made_up_for_by_the_ancestors(lab, identity_of, before):
    job = lab.spawn(*SHELL, *retitling(before=before), env=VARIABLES, **PIPES)
    pid = int(job.stdout.readline())
    set_title(job)
    assert facts(identity_of(pid)) == FACTS


def test_a_variable_that_was_removed_on_purpose_is_not_taken_from_an_ancestor(lab, identity_of):
    job = lab.spawn(*SHELL, "env", "-u", "GPUROOM_CLAIM", *SHELL, *retitling(), env=VARIABLES, **PIPES)
    pid = int(job.stdout.readline())
    set_title(job)
    assert facts(identity_of(pid)) == (None, *FACTS[1:])


def test_a_job_of_run_keeps_its_claim(lab, identity_of):
    lab.driver.set([Gpu(24576)])
    job = lab.spawn(GPUROOM, "run", "--", *retitling(), env={"SPT_NOENV": None}, **PIPES)
    pid = int(job.stdout.readline())
    set_title(job)

    identity = identity_of(pid)

    assert [identity.claim_id] == [path.stem for path in lab.folder.rglob("*.claim1")]
    assert identity.command == "VLLM::Worker"


def test_the_users_own_setting_for_setproctitle_stays(lab):
    lab.driver.set([Gpu(24576)])
    assert lab.run("run", "--", "printenv", "SPT_NOENV", env={"SPT_NOENV": ""}).stdout == "\n"


def test_a_title_that_is_padded_with_spaces_is_read_too(lab, identity_of):
    need("perl")
    job = lab.spawn(*SHELL, "perl", "-e", '$0 = "my worker"; $| = 1; print "$$\n"; <>', env=VARIABLES, **PIPES)
    identity = identity_of(int(job.stdout.readline()))
    assert (facts(identity), identity.command) == (FACTS, "my worker")


def test_a_real_empty_argument_is_still_shown(lab, identity_of):
    job = lab.spawn(*retitling(), "--suffix", "", **PIPES)
    assert identity_of(int(job.stdout.readline())).command.endswith("--suffix ''")
