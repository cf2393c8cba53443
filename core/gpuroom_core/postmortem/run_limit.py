"""What `run --limit` has to do with the end of a job."""

from collections.abc import Mapping

from gpuroom_core.postmortem.case import Case
from gpuroom_core.wire.probe import CapState

# Why a job under `--limit` was not capped. The codes are stored.
NOT_CAPPED = {
    "no_probe": "the probe was off, and without it only JAX can be capped",
    "probe_not_loaded": (
        "the probe was not loaded into it. That happens in a container, in a program that is not Python, after a "
        "script has replaced PYTHONPATH, and with python -I, -E or -S"
    ),
    "no_framework": "it did not start PyTorch, JAX or TensorFlow on the GPU, and only those can be capped",
    "failed": "its framework refused the cap",
    "own_devices": "it set up TensorFlow's logical devices itself, and TensorFlow accepts no other cap then",
}


def has_met_limit(case: Case, caps: Mapping[str, CapState], limit_bytes: int, usable_bytes: int) -> bool:
    """Whether a cap that `run` had set refused the request that ended the job. `caps` has each framework's state."""
    failure, oom = case.failure, case.facts.oom
    if failure is None or failure.kind not in ("gpu_oom", "no_batch_size") or limit_bytes >= usable_bytes:
        return False
    if caps.get("PyTorch" if oom else failure.source) not in ("capped", "lowered"):
        return False
    if failure.source == "PyTorch":
        # The GPU may have had too little for the request as well, but the cap is checked first.
        reserved_bytes = oom.reserved_bytes if oom else 0
        is_over = (
            failure.limit_bytes is not None and reserved_bytes + (failure.requested_bytes or 0) > failure.limit_bytes
        )
        return is_over or failure.met_own_limit
    # The errors of JAX and TensorFlow name no cap. It was the cap unless others had taken a part of the job's room.
    return case.final is None or case.final.others_bytes <= usable_bytes - limit_bytes
