"""The named values of the API, such as alert kinds and verdicts.

Each has two types. The `Literal` lists the values that this version makes. The `Any...` type is for a field that a
peer has written: it accepts every string, because a newer peer may know more values.
"""

from typing import Annotated, Literal, get_args

from msgspec import Meta

Kind = Literal[
    "near_oom",
    "leak",
    "idle_holder",
    "stray_context",
    "idle_allocation",
    "over_claim",
    "wrong_gpu",
    "overbooked",
    "gpu_unhealthy",
    "node_down",
    "job_died",
    "test",
]
Severity = Literal["info", "warning", "critical"]
PlacementPolicy = Literal["spread", "pack", "exclusive"]
RefusalCode = Literal["no_room", "never_fits", "unknown_node"]
ClaimState = Literal["held", "waiting"]
# Only an attempt is `retried`: it ran out of memory, and `--retry` starts its job again.
JobState = Literal["waiting", "running", "finished", "failed", "cancelled", "interrupted", "retried"]
Role = Literal["agent", "user", "admin"]
Verdict = Literal["leak", "spike", "neighbour", "too_big", "wrong_gpu", "not_memory", "unknown"]
Confidence = Literal["high", "medium", "low"]


def _documented_as(values: object) -> Meta:
    """List the known values in the OpenAPI document, without refusing others."""
    return Meta(extra_json_schema={"enum": sorted(get_args(values))})


AnyKind = Annotated[str, _documented_as(Kind)]
AnySeverity = Annotated[str, _documented_as(Severity)]
AnyPlacementPolicy = Annotated[str, _documented_as(PlacementPolicy)]
AnyRefusalCode = Annotated[str, _documented_as(RefusalCode)]
AnyClaimState = Annotated[str, _documented_as(ClaimState)]
AnyJobState = Annotated[str, _documented_as(JobState)]
AnyRole = Annotated[str, _documented_as(Role)]
AnyVerdict = Annotated[str, _documented_as(Verdict)]
AnyConfidence = Annotated[str, _documented_as(Confidence)]

_SEVERITY_RANKS = {"info": 0, "warning": 1, "critical": 2}


def severity_rank(severity: str) -> int:
    """Higher is more severe. A severity that only a newer peer knows counts as a warning, so that it is shown."""
    return _SEVERITY_RANKS.get(severity, _SEVERITY_RANKS["warning"])
