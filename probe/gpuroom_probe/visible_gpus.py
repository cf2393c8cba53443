"""Name a GPU in a way that all of the job's processes, and `run`, agree on."""

import os


def visible_as(gpu: int) -> str:
    """The GPU's entry in CUDA_VISIBLE_DEVICES, which the job may have changed: an index on the node, or a UUID."""
    entries = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return (entries[gpu].strip()[:100] if gpu < len(entries) else "") or str(gpu)
