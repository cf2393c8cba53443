import itertools

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuroom_core.postmortem.failure_log import read_failure
from gpuroom_core.postmortem.verdict import explain
from gpuroom_core.units import GIB, MIB
from gpuroom_core.wire.failure import Failure

OLD = (
    "RuntimeError: CUDA out of memory. Tried to allocate 512.00 MiB (GPU 1; 12.00 GiB total capacity; "
    "3.00 GiB already allocated; 256.00 MiB free; 3.25 GiB reserved in total by PyTorch)"
)
OLDEST = (
    "CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 12.00 GiB total capacity; 10.00 GiB already allocated; "
    "0 bytes free; 1.00 GiB cached)"
)


def pytorch_oom(processes, allocated="21.00 GiB", unallocated="100.00 MiB", asked="2.00 GiB"):
    return (
        f"[rank3]: torch.cuda.OutOfMemoryError: CUDA out of memory. Tried to allocate {asked}. GPU 0 has a total "
        f"capacty of 24.00 GiB of which 1.00 GiB is free. {processes} Of the allocated memory {allocated} is allocated "
        f"by PyTorch, and {unallocated} is reserved by PyTorch but unallocated."
    )


ALONE = pytorch_oom("Process 77 has 23.00 GiB memory in use.")
LINES = [
    (OLD, "neighbour"),
    (OLDEST, "too_big"),
    (ALONE, "too_big"),
    (
        pytorch_oom("Process 5 has 15.00 GiB memory in use. Process 77 has 8.00 GiB memory in use.", "7.00 GiB"),
        "neighbour",
    ),
    (
        pytorch_oom("Including non-PyTorch memory, this process has 8.00 GiB memory in use.", "7.00 GiB"),
        "neighbour",
    ),
    (pytorch_oom("this process has 8.00 GiB memory in use.", "7.00 GiB", asked="90.00 GiB"), "too_big"),
    ("RuntimeError: CUDA error: out of memory", "too_big"),
    ("RuntimeError: CUDA error:out of memory", "too_big"),
    ("RuntimeError: cuda runtime error (2) : out of memory at THCStorage.cu:58", "too_big"),
    ("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "too_big"),
    ("ResourceExhaustedError: OOM when allocating tensor with shape[8,8] by allocator GPU_0_bfc", "too_big"),
    ("ResourceExhaustedError: OOM when allocating tensor with shape[8,8] by allocator cpu", "not_memory"),
    ("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4096 bytes.", "too_big"),
    ("RuntimeError: Resource exhausted: Out of memory allocating 4096 bytes.", "not_memory"),
    ("RESOURCE_EXHAUSTED: Failed to allocate request for 2.00GiB (2147483648B) on device ordinal 0", "too_big"),
    ("MXNetError: [10:00:00] src/storage/./pooled_storage_manager.h:9: cudaMalloc failed: out of memory", "too_big"),
    ("[enforce fail at context_gpu.cu:9] error == cudaSuccess. 2 vs 0. Error at: x.cu:9: out of memory", "too_big"),
    (
        "ValueError: Free memory on device cuda:0 (10.00/48.00 GiB) on startup is less than desired GPU memory "
        "utilization (0.9, 43.2 GiB).",
        "neighbour",
    ),
    ("ValueError: No available memory for the cache blocks.", "too_big"),
    ("(16.00 GiB KV cache is needed, which is larger than the available KV cache memory (4.00 GiB).", "too_big"),
    ("RuntimeError: cuda runtime error (101) : invalid device ordinal", "wrong_gpu"),
    ("Killed", "not_memory"),
    ("run.sh: line 4:  991 Killed     python train.py", "not_memory"),
    ("RuntimeError: DataLoader worker (pid 12) is killed by signal: Killed.", "not_memory"),
    ("RuntimeError: DataLoader worker (pid 12) is killed by signal: Bus error.", "not_memory"),
    ("Memory cgroup out of memory: Killed process 991 (python)", "not_memory"),
    ("slurmstepd: error: Detected 1 oom_kill event in StepId=4.batch.", "not_memory"),
    ("srun: error: node1: task 0: Out Of Memory", "not_memory"),
    ("    Reason:       OOMKilled", "not_memory"),
    ("RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes.", "not_memory"),
]


@pytest.mark.parametrize("prefix", ["", "[rank0]: ", "\x1b[31m", "50%|#####" * 5_000 + "[rank0]: "], ids=len)
@pytest.mark.parametrize(("line", "verdict"), LINES, ids=lambda value: value[:30])
def test_each_known_error_gets_its_verdict(prefix, line, verdict):
    failure = read_failure(["epoch 1\n", f"{prefix}{line}\n", "done\n"])

    assert explain(None, failure=failure).verdict == verdict


@pytest.mark.parametrize(
    "line",
    [
        "Allocator (GPU_0_bfc) ran out of memory trying to allocate 2GiB; this is not a failure",
        "lower the batch size if you run out of memory",
        "RESOURCE_EXHAUSTED: quota exceeded",
        '"OOMKilled": false,',
        "the process killed two birds",
    ],
)
def test_harmless_lines_are_no_failure(line):
    assert read_failure([line]) is None


def test_pytorchs_figures_are_read():
    failure = read_failure([OLD])

    assert (failure.gpu, failure.requested_bytes, failure.free_bytes) == (1, 512 * MIB, 256 * MIB)
    assert (failure.total_bytes, failure.own_bytes, failure.unallocated_bytes) == (12 * GIB, 3.25 * GIB, GIB / 4)


def test_process_n_can_be_the_job_itself():
    failure = read_failure([ALONE])

    assert (failure.own_bytes, failure.others_bytes) == (23 * GIB, 0)


def test_a_large_unused_cache_is_fragmentation():
    postmortem = explain(
        None, 1, read_failure([pytorch_oom("this process has 23.00 GiB memory in use.", "16 GiB", "6 GiB")])
    )

    assert "fragmentation" in postmortem.summary
    assert "expandable_segments" in postmortem.suggestions[0]
    assert not read_failure([ALONE]).fragmented


def test_the_most_informative_error_of_a_crash_is_used():
    assert read_failure([OLD, "CUDA error: out of memory", "Killed"]).requested_bytes == 512 * MIB


def test_a_much_later_error_replaces_an_oom_that_the_job_survived():
    assert read_failure(itertools.chain([OLD], itertools.repeat("step", 2_000), ["Killed"])).kind == "killed"


PIECES = [piece for line, _ in LINES for piece in (line[: len(line) // 2], line[len(line) // 2 :], line)]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(st.sampled_from(PIECES) | st.text(max_size=20), max_size=4).map("".join), max_size=4),
    st.sampled_from(["0", "9" * 17, "9" * 400, ".", "٣"]),
)
def test_any_text_gives_a_printable_verdict_and_a_failure_that_can_be_sent(lines, digits):
    failure = read_failure(line.replace("2", digits) for line in lines)

    assert msgspec.json.decode(msgspec.json.encode(failure), type=Failure | None) == failure
    assert all(line.isprintable() for line in explain(None, 1, failure).evidence)


@pytest.mark.parametrize("space", ["\u00a0", "\u202f", "  "])
def test_an_error_pasted_with_other_spaces_reads_the_same(space):
    line = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 23.65 GiB"
    assert read_failure([line.replace(" ", space)]) == read_failure([line])
    assert read_failure([line]).requested_bytes == 2 * GIB
