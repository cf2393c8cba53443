"""How a job of each library can be made to need less GPU memory."""

from gpuroom_core.wire.failure import Failure


def use_less_memory(failure: Failure | None) -> list[str]:
    return ["Use a smaller batch, mixed precision or gradient checkpointing."]


def avoid_fragmentation(failure: Failure) -> str:
    option = "expandable_segments:True" if failure.has_expandable_segments else "max_split_size_mb:128"
    return f"Set PYTORCH_CUDA_ALLOC_CONF={option}."
