"""How much GPU memory a job that was cut off has shown that it needs."""

from gpuroom_core.postmortem.case import Case


def needed_bytes(case: Case, peak_bytes: int | None) -> int:
    """A lower bound, on one GPU: what the job held plus the request that was refused. It is 0 if nothing is known."""
    failure, known_bytes = case.failure, [peak_bytes or 0, case.met_limit_bytes or 0]
    if failure and failure.requested_bytes:
        own_bytes = failure.own_bytes
        held_bytes = peak_bytes or 0 if own_bytes is None else own_bytes - (failure.unallocated_bytes or 0)
        known_bytes.append(held_bytes + failure.requested_bytes)
    return max(known_bytes)
