"""The verdict and the advice for the whole logs in logs/."""

from pathlib import Path

import pytest

from gpuroom_core.postmortem.failure_log import read_failure
from gpuroom_core.postmortem.outcome import is_gpu_oom
from gpuroom_core.postmortem.verdict import explain
from support.timeline import Job, Timeline


def failure_in(name):
    return read_failure((Path(__file__).with_name("logs") / f"{name}.log").read_text().splitlines())


@pytest.mark.parametrize(
    ("name", "verdict", "said", "not_said"),
    [
        ("torchrun-sigkill", "not_memory", ["SIGKILL", "host's RAM"], "batch"),
        ("nccl-shm", "not_memory", ["shared memory", "--shm-size"], "batch"),
        ("caught-then-time-limit", "not_memory", ["told to stop", "TIME LIMIT", "--time"], "batch"),
        ("nccl-oom", "too_big", ["outside the framework's cache"], "RAM"),
        ("mxnet-pinned", "too_big", ["GPU memory"], "RAM"),
        ("rapids", "too_big", ["27.9 GiB"], "ran out of the host's RAM"),
        ("vllm-kv-cache", "too_big", ["20800"], "gradient"),
        ("own-cap", "too_big", ["its own memory limit", "9.0 GiB free"], "other processes"),
        ("old-torch-fragments", "too_big", ["max_split_size_mb"], "expandable_segments"),
        ("llama-cpp", "too_big", ["39.3 GiB", "GPU 1", "fewer layers", "shorter context", "quantisation"], "gradient"),
    ],
)
def test_a_log_alone(name, verdict, said, not_said):
    found = explain(None, failure=failure_in(name))

    text = " ".join([found.summary, *found.suggestions])
    assert (found.verdict, [words for words in said if words not in text], not_said in text) == (verdict, [], False)


@pytest.mark.parametrize("name", ["torchrun-sigkill", "nccl-shm", "caught-then-time-limit"])
def test_a_nearly_full_gpu_does_not_change_an_error_of_the_host(name):
    (ending,) = Timeline(Job(lambda age_s: min(22_600, 3000 * age_s), end_s=9)).run(11, 0.5).endings

    assert explain(ending, 1, failure_in(name)).verdict == "not_memory"


def test_an_oom_beside_a_full_gpu0_is_the_wrong_gpu():
    gpus = Timeline(Job(lambda _: 23_900), gpus=4).run(10).gpus

    assert explain(None, failure=failure_in("mxnet-pinned"), gpus=gpus).verdict == "wrong_gpu"


def test_the_agents_finding_in_a_jobs_stderr_counts_unless_the_log_itself_is_given():
    (ending,) = Timeline(Job(lambda _: 3000, end_s=9)).run(11, 0.5).endings
    unexplained = explain(ending).cause
    ending.logged_oom = True

    causes = [unexplained, explain(ending).cause, explain(ending, failure=failure_in("nccl-shm")).cause]

    assert [is_gpu_oom(cause) for cause in causes] == [False, True, False]
