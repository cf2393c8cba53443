import pytest

from gpuroom_core.postmortem.failure_log import read_failure
from gpuroom_core.postmortem.library_advice import avoid_fragmentation, use_less_memory
from gpuroom_core.units import GIB
from gpuroom_core.wire.failure import Failure


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        (Failure("gpu_oom", "llama.cpp", ""), "fewer layers"),
        (Failure("gpu_oom", "JAX", ""), "XLA_PYTHON_CLIENT_PREALLOCATE=false"),
        (Failure("gpu_oom", "TensorFlow", ""), "TF_FORCE_GPU_ALLOW_GROWTH=true"),
        (Failure("model_too_big", "vLLM", "", max_tokens=20800), "--max-model-len 20800 or less"),
        (Failure("card_not_free", "vLLM", "", free_bytes=10 * GIB, total_bytes=48 * GIB), "utilization 0.2 or less"),
        (Failure("model_too_big", "SGLang", ""), "Raise --mem-fraction-static"),
        (Failure("gpu_oom", "PyTorch", "", engine="SGLang"), "a lower --mem-fraction-static"),
    ],
)
def test_advice_fits_the_library(failure, words):
    advice = " ".join(use_less_memory(failure))

    assert words in advice
    assert "gradient checkpointing" not in advice


@pytest.mark.parametrize("failure", [None, Failure("gpu_oom", "PyTorch", ""), Failure("gpu_oom", "CUDA", "")])
def test_pytorch_and_unknown_libraries_get_advice_on_training(failure):
    assert "gradient checkpointing" in use_less_memory(failure)[0]


def test_pytorchs_oom_inside_vllm_gets_vllms_options():
    failure = read_failure(
        [
            '  File "/srv/env/lib/python3.11/site-packages/vllm/worker.py", line 9, in load',
            "torch.OutOfMemoryError: CUDA out of memory.",
        ]
    )

    assert "--gpu-memory-utilization" in use_less_memory(failure)[0]


def test_an_old_pytorch_is_not_given_an_option_that_stops_it():
    assert "expandable_segments:True" in avoid_fragmentation(Failure("gpu_oom", "PyTorch", ""))
    old = avoid_fragmentation(Failure("gpu_oom", "PyTorch", "", has_expandable_segments=False))
    assert "max_split_size_mb" in old
    assert "expandable_segments" not in old
