"""Words for a request and its refusal. The client needs these without the code that decides."""

from gpuroom_core.text import counted
from gpuroom_core.wire.claim import PlacementRequest


def describe_request(request: PlacementRequest) -> str:
    gpus = counted(request.count, f"{request.model} GPU" if request.model else "GPU")
    if request.policy == "exclusive":
        return (f"{request.size} on " if request.size else "") + f"{gpus} with no other job"
    return f"{request.size} on {gpus}" if request.size else f"{gpus} at least half free"


def describe_other_nodes(names: list[str]) -> list[str]:
    """A line for a refusal, if there are any."""
    where = f"node {names[0]} has" if len(names) == 1 else f"nodes {', '.join(names)} have"
    return [f"The {where} room for this. `gpuroom pick --any-node` chooses among all nodes."] if names else []
