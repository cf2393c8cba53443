"""Each message is composed after the format string in its library's source."""

import pytest

from gpuroom_core.postmortem.failure_log import read_failure
from gpuroom_core.units import GIB, MAX_BYTES, MIB

NCCL = "node1:70:70 [2] include/alloc.h:9 NCCL WARN "
TENSORFLOW = "tensorflow.python.framework.errors_impl.ResourceExhaustedError: "
GPU_OOMS = [
    ("CuPy", "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 2,048,000 bytes.", 2_048_000, None),
    ("CuPy", "Out of memory allocating 4,096 bytes (allocated so far: 1,024 bytes).", 4096, None),
    ("PyCUDA", "pycuda._driver.MemoryError: cuMemAlloc failed: out of memory", None, None),
    ("Numba", "CudaAPIError: [2] Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY", None, None),
    ("Triton", "RuntimeError: Triton Error [CUDA]: out of memory", None, None),
    ("NCCL", NCCL + "Cuda failure 2 'out of memory'", None, 2),
    ("NCCL", NCCL + "Cuda failure 2 'out of memory'\nFailed to CUDA calloc async 608 bytes", 608, 2),
    ("TensorFlow", TENSORFLOW + "failed to allocate memory [Op:AddV2]", None, None),
    ("TensorFlow", TENSORFLOW + "Out of memory while trying to allocate 4096 bytes.", 4096, None),
    (
        "TensorFlow",
        TENSORFLOW
        + "OOM when allocating tensor with shape[8,1024] and type half on /device:GPU:1 by allocator GPU_1_bfc",
        16384,
        1,
    ),
    (
        "JAX",
        "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 2.00GiB.",
        2 * GIB,
        None,
    ),
    ("JAX", "RESOURCE_EXHAUSTED: Failed to allocate request for 2.00GiB (2147483648B) on device ordinal 3", 2 * GIB, 3),
    ("PyTorch", "RuntimeError: CUDA driver error: out of memory", None, None),
    ("PyTorch", "RuntimeError: cuFFT error: CUFFT_ALLOC_FAILED", None, None),
    ("PyTorch", "torch.AcceleratorError: CUDA error: out of memory", None, None),
    ("PyTorch", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate more than 1EB memory.", MAX_BYTES, None),
    (
        "PaddlePaddle",
        "MemoryError:\n\nResourceExhaustedError:\n\nOut of memory error on GPU 1. Cannot allocate 2.000000GB memory on "
        "GPU 1, 15.000000GB memory has been allocated and available memory is only 512.000000MB.",
        2 * GIB,
        1,
    ),
    (
        "Faiss",
        "RuntimeError: Error: 'err == cudaSuccess' failed: StandardGpuResources: alloc fail type FlatData dev 1 space "
        "Device stream 0x7f size 4096 bytes (cudaMalloc error out of memory [2])",
        4096,
        1,
    ),
    ("XGBoost", "Memory allocation error on worker 0: bad\n- Free memory: 1024\n- Requested memory: 4096", 4096, None),
    ("XGBoost", "Memory allocation error on worker 0: bad\n- Free memory: 1GB\n- Requested memory: 2GB", 2 * GIB, None),
    ("CTranslate2", "RuntimeError: CUDA failed with error out of memory", None, None),
    ("ONNX Runtime", "[ONNXRuntimeError] : 1 : FAIL : CUDA failure 2: out of memory ; GPU=1 ; hostname=a", None, 1),
    ("llama.cpp", "CUDA error: out of memory\n  current device: 1, in function alloc at ggml-cuda.cu:9", None, 1),
    ("llama.cpp", "alloc_tensor_range: failed to allocate CUDA1 buffer of size 4096", 4096, 1),
    (
        "TensorRT",
        "[TRT] [E] 1: [defaultAllocator.cpp::allocate::20] Error Code 1: Cuda Runtime (out of memory)",
        None,
        None,
    ),
    ("CUDA", "Error: DriverError(CUDA_ERROR_OUT_OF_MEMORY)", None, None),
    ("CUDA", "solver: fatal: could not allocate 300 MB on GPU 2", 300 * MIB, 2),
    ("CUDA", "RuntimeError: Failed to allocate 4096 bytes on device 'cuda:1'", 4096, 1),
    ("CUDA", "GPUassert: out of memory kernel.cu 41", None, None),
    ("CUDA", "  what():  std::bad_alloc: cudaErrorMemoryAllocation: out of memory", None, None),
]
OTHER_KINDS = [
    ("gpu_oom_hint", "TensorFlow", "InternalError: Failed copying input tensor: Dst tensor is not initialized."),
    ("gpu_oom_hint", "ONNX Runtime", "Failed to allocate memory for requested buffer of size 4096"),
    ("gpu_oom_hint", "ONNX Runtime", "Available memory of 0 is smaller than requested bytes of 4096"),
    ("shared_memory", "PyTorch", "ERROR: Unexpected bus error encountered in worker."),
    ("shared_memory", "PyTorch", "RuntimeError: unable to write to file </torch_1_2_0>: No space left on device (28)"),
    ("shared_memory", "PyTorch", "RuntimeError: unable to allocate shared memory(shm) for file </torch_1_2_0>"),
    ("host_ram", "Ray", "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory."),
    ("host_ram", "Python", "OSError: [Errno 12] Cannot allocate memory"),
    ("host_ram", "Python", "MemoryError"),
    ("host_ram", "C++", "  what():  std::bad_alloc"),
    ("model_too_big", "SGLang", "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."),
    (
        "model_too_big",
        "SGLang",
        "ValueError: Loaded weights leave no GPU memory for the KV cache under --mem-fraction-static=0.5.",
    ),
    ("model_too_big", "Transformers", "ValueError: Some modules are dispatched on the CPU or the disk."),
    ("no_batch_size", "Accelerate", "RuntimeError: No executable batch size found, reached zero."),
    ("stopped", "Slurm", "slurmstepd: error: *** JOB 7 ON node1 CANCELLED AT 2026-03-02T18:00:00 ***"),
    ("stopped", "Slurm", "error: *** STEP 7.0 ON node1 CANCELLED AT 2026-03-02T18:00:00 DUE TO PREEMPTION ***"),
    ("stopped", "Python", "KeyboardInterrupt"),
    ("killed", "PyTorch", "ProcessExitedException: process 1 terminated with signal SIGKILL"),
    ("other_error", "Python", "KeyError: 'labels'"),
    ("other_error", "Python", "AttributeError: module 'torch.cuda' has no attribute 'OutOfMemoryError'"),
    ("other_error", "Python", "RuntimeError: CUDA error: an illegal memory access was encountered"),
    ("other_error", "Python", "ValueError: Lower the batch size to avoid CUDA out of memory errors."),
    ("other_error", "Python", TENSORFLOW + "data.bin; Too many open files"),
]


@pytest.mark.parametrize("rewrite", [str, str.upper, str.lower, lambda line: f"\x1b[1;31m{line}\x1b[0m\r\n"])
@pytest.mark.parametrize(("source", "log", "requested_bytes", "gpu"), GPU_OOMS)
def test_a_gpu_oom_is_read_with_its_size_and_gpu(source, log, requested_bytes, gpu, rewrite):
    failure = read_failure(map(rewrite, log.splitlines()))

    assert (failure.kind, failure.source) == ("gpu_oom", source)
    assert (failure.requested_bytes, failure.gpu) == (requested_bytes, gpu)


@pytest.mark.parametrize("rewrite", [str, str.upper])
@pytest.mark.parametrize(("kind", "source", "line"), OTHER_KINDS)
def test_other_errors_get_their_kind(kind, source, line, rewrite):
    failure = read_failure([rewrite(line)])

    assert (failure.kind, failure.source) == (kind, source)


@pytest.mark.parametrize(
    "log",
    [
        "If you see CUDA out of memory, lower the batch size.",
        "Tip: a CUDA out of memory error means that the batch is too large",
        "This setting may cause CUDA out of memory errors",
        "train.py:9: UserWarning: CUDA out of memory\n  warnings.warn('CUDA out of memory')",
        "WARNING 03-02 09:00:41 [worker.py:9] CUDA error: out of memory",
        "CUDA out of memory, skipping this batch",
        "    except torch.cuda.OutOfMemoryError:",
        "GPU memory allocated: 3 GiB, error rate 0.1",
        "gpuroom: CUDA out of memory on GPU 0.\n  RuntimeError: CUDA error: out of memory\n\n  Killed",
    ],
)
def test_a_mention_is_no_failure(log):
    assert read_failure(log.splitlines()) is None


def test_the_job_is_read_again_after_gpurooms_own_message():
    assert read_failure(["gpuroom: GPU 0 is nearly full.", "  It may run out.", "Killed"]).kind == "killed"


@pytest.mark.parametrize(("limit", "limit_bytes"), [("17179869184.00 GiB", None), ("12.00 GiB", 12 * GIB)])
def test_the_asynchronous_allocators_figures_are_read_from_the_next_lines(limit, limit_bytes):
    failure = read_failure(
        [
            "[rank1]: torch.OutOfMemoryError: Allocation on device 1 would exceed allowed memory. (out of memory)",
            "[rank1]: Currently allocated     : 10.00 GiB",
            "[rank0]: Requested               : 9.00 GiB",
            "[rank1]: Requested               : 3.00 GiB",
            "[rank1]: Device limit            : 24.00 GiB",
            "[rank1]: Free (according to CUDA): 512.00 MiB",
            "[rank1]: PyTorch limit (set by user-supplied memory fraction)",
            f"[rank1]:                         : {limit}",
        ]
    )

    assert (failure.gpu, failure.requested_bytes, failure.own_bytes) == (1, 3 * GIB, 10 * GIB)
    assert (failure.total_bytes, failure.free_bytes, failure.limit_bytes) == (24 * GIB, 512 * MIB, limit_bytes)


def test_newer_vllm_gives_the_length_that_fits():
    line = "larger than the available KV cache memory (3 GiB). The estimated maximum model length is 900."

    assert read_failure([line]).max_tokens == 900
