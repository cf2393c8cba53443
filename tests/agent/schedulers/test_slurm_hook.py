"""The shipped prolog and epilog, and what the agent makes of their notes. tests/slurm runs them on a real Slurm."""

import os
import subprocess
import time

import pytest

from gpuroom_agent.schedulers.job_finder import JobFinder
from gpuroom_agent.schedulers.slurm_gpus import GpuNumbering, gpu_names
from gpuroom_core.wire.report import Device, Gpu, JobExit
from support.programs import eventually
from support.slurm import SHIPPED

GPUS = [Gpu(Device(f"GPU-{index}", index, minor_number=index)) for index in range(4)]


@pytest.fixture
def hook(tmp_path):
    def run(context, squeue="exit 1", **variables):
        (script := tmp_path / "squeue").write_text(f"#!/bin/sh\n{squeue}\n")
        script.chmod(0o755)
        env = {name: os.environ[name] for name in ("GPUROOM_SLURM_DIR", "SLURMD_NODENAME")}
        env |= {"PATH": str(tmp_path), "SLURM_SCRIPT_CONTEXT": f"{context}_slurmd", "SLURM_JOB_ID": "7"}
        env |= {"SLURM_JOB_USER": "trainer", "SLURM_JOB_GPUS": "1,3"}
        result = subprocess.run([SHIPPED / "gpuroom-hook"], env=env | variables, capture_output=True)
        assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")

    return run


@pytest.fixture
def find():
    finder, clock = JobFinder(), iter(range(1000, 10**6, 10))
    return lambda: finder.poll(next(clock), GPUS)[0].jobs


def test_a_job_is_listed_from_its_prolog_to_its_epilog_and_its_end_is_given_once(hook, find, tmp_path):
    hook("prolog", SLURM_JOB_ACCOUNT="lab\nSLURM_JOB_USER=root")
    (running,) = find()
    assert (running.job.user, running.job.account, running.uuids) == ("trainer", "lab", ["GPU-1", "GPU-3"])
    assert running.ended_at is None

    hook("epilog", "echo '77|5|1|0|None|other'; echo '7|5|2|768|NonZeroExitCode|a|b --token=secret1234'")

    (ended,) = find()
    assert (ended.job.id, ended.exit) == ("5_2", JobExit(3, None, "NonZeroExitCode"))
    assert ended.job.name.startswith("a|b") and "secret1234" not in ended.job.name
    assert ended.started_at <= ended.ended_at
    assert find() == []
    assert list((tmp_path / "slurm-notes").iterdir()) == []


@pytest.mark.parametrize(("code", "exit"), [("0:0", None), ("3:0", JobExit(3)), ("0:9", JobExit(None, 9)), ("", None)])
def test_without_an_answer_from_the_controller_status_0_is_not_believed(hook, find, code, exit):
    hook("epilog", SLURM_JOB_EXIT_CODE2=code)
    assert [sample.exit for sample in find()] == [exit]


def test_a_job_that_is_started_again_at_once_has_its_end_and_then_its_new_start(hook, find):
    for context in ("prolog", "epilog", "prolog"):
        hook(context)
    assert [[sample.ended_at is None for sample in find()] for _ in range(3)] == [[False], [True], [True]]


def test_the_hook_never_fails_a_job_and_odd_files_are_ignored(hook, find, tmp_path):
    hook("prolog", GPUROOM_SLURM_DIR="/proc/no/such/folder")
    hook("prolog", SLURM_JOB_GPUS="")
    hook("prolog", SLURMD_NODENAME="another-node")
    for name, content in (("a.start", b"\xff\x00"), ("b.end", b"UPTIME=soon\nSLURM_JOB_ID=1\n"), ("c.start", b"")):
        (tmp_path / "slurm-notes" / name).write_bytes(content)
    assert find() == []


def test_a_job_whose_epilog_was_missed_ends_when_another_job_gets_its_gpu(hook, find, tmp_path):
    hook("prolog")
    hook("prolog", SLURM_JOB_ID="8", SLURM_JOB_GPUS="0")
    assert [sample.job.id for sample in find()] == ["7", "8"]
    written_at = (tmp_path / "slurm-notes").stat().st_mtime
    eventually(lambda: time.time() > written_at + 0.02)  # The notes' clock has a resolution of 0.01 s.

    hook("prolog", SLURM_JOB_ID="9", SLURM_JOB_GPUS="3")

    assert [[sample.job.id for sample in find()] for _ in range(2)] == [["8", "9"]] * 2
    assert not list((tmp_path / "slurm-notes").glob("*.7.*"))


def test_where_index_and_minor_number_differ_a_running_job_shows_which_slurm_means():
    gpus, numbering = [Gpu(Device(f"GPU-{n}", n, minor_number=3 - n)) for n in range(4)], GpuNumbering()
    assert numbering.uuids({"0"}, set(), gpus) == ["GPU-0"]
    assert numbering.uuids({"0"}, {"GPU-3"}, gpus) == ["GPU-3"]
    assert numbering.uuids({"1"}, set(), gpus) == ["GPU-2"]


def test_a_job_on_a_gpu_that_fits_no_numbering_has_no_idle_gpu():
    assert GpuNumbering().uuids({"0"}, {"GPU-1"}, GPUS) == ["GPU-1"]


def test_a_mig_instance_is_found_by_its_uuid_and_never_by_a_number():
    gpus = [Gpu(Device("GPU-0", 0, partitioned=True)), Gpu(Device("MIG-a", 0, mig_index=0)), Gpu(Device("GPU-1", 1))]
    for visible, expected in (("MIG-a", ["MIG-a"]), ("0", [])):
        names = gpu_names({"SLURM_JOB_GPUS": "1", "CUDA_VISIBLE_DEVICES": visible}, "SLURM_JOB_GPUS")
        assert GpuNumbering().uuids(names, set(), gpus) == expected
