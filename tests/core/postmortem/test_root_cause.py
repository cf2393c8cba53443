from pathlib import Path

import pytest

from gpuroom_core.postmortem.failure_log import read_failure
from gpuroom_core.units import GIB, MIB

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 24.00 GiB"
TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON node1 CANCELLED AT 2026-03-02T18:00:00 DUE TO TIME LIMIT ***"
CHILD_FAILED = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:"
WHILE_HANDLING = ["", "During handling of the above exception, another exception occurred:", ""]


def traceback(exception, line=14, prefix="", file="train.py"):
    lines = ["Traceback (most recent call last):", f'  File "{file}", line {line}, in main', "    step()", exception]
    return [prefix + text for text in lines]


def steps(count):
    return [f"step {number} loss 0.5" for number in range(count)]


def summary(first_rank, other_exit_code=1):
    return [
        *traceback(CHILD_FAILED, file="/srv/env/bin/torchrun"),
        "=" * 60,
        "Failures:",
        "  rank      : 7 (local_rank: 7)",
        f"  exitcode  : {other_exit_code} (pid: 77)",
        "Root Cause (first observed failure):",
        f"  rank      : {first_rank} (local_rank: {first_rank})",
        "  exitcode  : 1 (pid: 70)",
        "=" * 60,
    ]


SAMPLES = {
    "torchrun-sigkill": {"kind": "killed", "source": "torchrun", "rank": 0},
    "nccl-shm": {"kind": "shared_memory", "source": "NCCL"},
    "caught-then-time-limit": {"kind": "stopped", "source": "Slurm", "survived_oom": True},
    "nccl-oom": {"kind": "gpu_oom", "source": "NCCL", "gpu": 0, "survived_oom": False},
    "mxnet-pinned": {"kind": "gpu_oom", "source": "MXNet"},
    "rapids": {"kind": "gpu_oom", "source": "RAPIDS", "requested_bytes": 30_000_000_000},
    "vllm-kv-cache": {"kind": "model_too_big", "source": "vLLM", "max_tokens": 20800},
    "own-cap": {"limit_bytes": round(17.7 * GIB), "met_own_limit": True, "has_expandable_segments": True},
    "old-torch-fragments": {"kind": "gpu_oom", "fragmented": True, "has_expandable_segments": False},
    "llama-cpp": {"kind": "gpu_oom", "source": "llama.cpp", "gpu": 1, "requested_bytes": 40210.5 * MIB},
}


@pytest.mark.parametrize("rewrite", [str, str.upper, lambda line: f"\x1b[31m{line}\x1b[0m\r\n"])
@pytest.mark.parametrize(("name", "expected"), SAMPLES.items(), ids=SAMPLES)
def test_the_sample_logs(name, expected, rewrite):
    lines = (Path(__file__).parent / "logs" / f"{name}.log").read_text().splitlines()
    failure = read_failure(map(rewrite, lines))

    assert {field: getattr(failure, field) for field in expected} == expected


@pytest.mark.parametrize(
    "aftermath",
    [
        [*WHILE_HANDLING, *traceback("KeyError: 'loss'", 20)],
        traceback("RuntimeError: Connection reset by peer", 20),
        traceback("ValueError: no result", 20, "[rank1]: "),
        ["Exception ignored in: <function Loader.__del__>", *traceback("AttributeError: closed", 20)],
        [*(f"frame #{number}: run + 0x1a in libtorch.so" for number in range(300)), TIME_LIMIT],
        [*(f"wandb: uploading file {number}" for number in range(60)), "Killed"],
        [*steps(40), *summary(0, other_exit_code=-9)],
        traceback("KeyboardInterrupt", file="/srv/env/bin/torchrun"),
        steps(1000),
    ],
)
def test_an_oom_wins_over_what_follows_from_it(aftermath):
    failure = read_failure([*traceback(OOM), *aftermath])

    assert (failure.kind, failure.location.line, failure.survived_oom) == ("gpu_oom", 14, False)


@pytest.mark.parametrize("oom", [[OOM], traceback(OOM), ["WARNING: CUDA out of memory, skipping the batch"]])
@pytest.mark.parametrize(
    ("rest", "kind"),
    [
        (traceback("KeyError: 'labels'", 20), "other_error"),
        ([*steps(24), TIME_LIMIT], "stopped"),
        ([*steps(24), "Killed"], "killed"),
        ([*["  9/99 - loss: 0.5 - mean_absolute_error: 0.1"] * 24, "Killed"], "killed"),
        (["".join(f"\r  {step}%|#  | {step}/100 [00:01<00:09, 1.0it/s]" for step in range(30)), TIME_LIMIT], "stopped"),
        ([*steps(300), *traceback("RuntimeError: NCCL communicator was aborted", 20)], "other_error"),
    ],
)
def test_an_oom_that_the_job_survived_is_not_the_cause(oom, rest, kind):
    failure = read_failure([*oom, *rest])

    assert (failure.kind, failure.survived_oom) == (kind, True)


def test_a_job_can_survive_an_oom_every_few_steps():
    failure = read_failure([*[f"batch dropped: {OOM}", *steps(5)] * 30, TIME_LIMIT])

    assert (failure.kind, failure.survived_oom) == ("stopped", True)


def test_the_last_oom_of_one_process_was_the_fatal_one():
    assert read_failure([OOM.replace("2.00", "8.00"), *traceback(OOM)]).requested_bytes == 2 * GIB


def test_the_first_of_several_ranks_is_named():
    lost = traceback("RuntimeError: Connection closed by peer", 20, "[rank0]: ")
    failure = read_failure([*lost, *traceback(OOM, 14, "[rank3]: "), *traceback(OOM, 15, "[rank1]: "), *summary(1)])

    assert (failure.kind, failure.rank, failure.location.line) == ("gpu_oom", 3, 14)


def test_torchruns_summary_gives_the_rank_of_an_error_without_a_prefix():
    failure = read_failure([*traceback("KeyError: 'labels'"), *summary(2, other_exit_code=-9)])

    assert (failure.quote, failure.rank, failure.is_secondary) == ("KeyError: 'labels'", 2, False)


def test_an_error_that_hides_its_cause_is_marked():
    assert read_failure(summary(2)).is_secondary


def test_an_oom_in_a_child_process_explains_the_parents_error():
    assert read_failure(["Process Process-1:", *traceback(OOM), *traceback("KeyError: 0", 20)]).kind == "gpu_oom"


@pytest.mark.parametrize(
    ("native", "exception"),
    [
        ("node1:70:70 [0] alloc.h:9 NCCL WARN Cuda failure 'out of memory'", "RuntimeError: NCCL Error 1"),
        ("ggml: allocating 9.00 MiB on device 0: cudaMalloc failed: out of memory", "ValueError: Failed to load model"),
    ],
)
def test_a_native_librarys_oom_gets_the_line_of_the_exception_that_follows(native, exception):
    failure = read_failure([native, *traceback(exception)])

    assert (failure.kind, failure.location.line) == ("gpu_oom", 14)


def test_a_time_limit_wins_over_the_errors_of_the_shutdown():
    assert read_failure([TIME_LIMIT, *traceback("RuntimeError: closed"), "Killed"]).kind == "stopped"


def test_an_exception_that_the_job_long_outlived_is_no_failure():
    assert read_failure([*traceback("OSError: try again"), *steps(300)]) is None
    assert read_failure(["TimeoutError: try again", *steps(30)]) is None
