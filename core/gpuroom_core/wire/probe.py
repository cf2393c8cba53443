"""The records that the probe writes inside a job. Times are the machine's monotonic clock, in seconds.

The probe and its reader always come from the same installation, so this format is not stored and can change.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from gpuroom_core.wire.failure import SourceLine
from gpuroom_core.wire.report import Bytes, Name, Small, Text
from gpuroom_core.wire.run_facts import Holder

CapState = Literal[
    "capped",
    "lowered",  # the job asked for a higher cap of its own, and got that of `--limit`
    "own_cap",  # the job has set a lower cap itself
    "own_devices",  # the job has set up TensorFlow's logical devices, so no share of the GPU applies
    "failed",
]


class AllocatorSample(Struct, array_like=True, gc=False):
    at: float
    allocated_bytes: Bytes
    reserved_bytes: Bytes
    peak_bytes: Bytes  # the highest allocated memory so far, unless the job resets that figure
    allocations: int  # how many there have been
    live_allocations: int  # how many of those have not been freed


class ProbeRecordBase(Struct, tag_field="type"):
    pid: Small
    rank: Small | None
    at: float


class MemoryRecord(ProbeRecordBase, tag="memory"):
    gpu: Small  # counted within the job's CUDA_VISIBLE_DEVICES
    visible_as: Name  # the GPU's entry there
    samples: list[AllocatorSample]


class FoundHolder(Holder, kw_only=True):
    files: list[Text]  # in which a line may add to it, the most likely first
    aliases: list[Text]  # other names that lead to the same autograd graph


class OomRecord(ProbeRecordBase, tag="oom"):
    gpu: Small
    visible_as: Name
    sample: AllocatorSample
    requested_bytes: Annotated[int, Meta(ge=0)]
    limit_bytes: Bytes  # the job's own cap, or else the GPU's size
    free_bytes: Bytes
    total_bytes: Bytes
    torch_version: Name
    location: SourceLine | None
    phase: Name | None
    holders: list[FoundHolder] | None  # None if the probe did not search


class RaisedError(Struct):
    type: str
    message: str
    location: SourceLine | None


class ErrorRecord(ProbeRecordBase, tag="error"):
    chain: Annotated[list[RaisedError], Meta(min_length=1)]  # the error first, then its causes
    uncaught: bool  # False if it ended only one thread


class ProblemRecord(ProbeRecordBase, tag="problem"):
    step: Name
    error: Text


class SnapshotRecord(ProbeRecordBase, tag="snapshot"):
    path: str


class LoadedRecord(ProbeRecordBase, tag="loaded"):
    """Sent only under `--limit`, which must say why a job was not capped."""


class CapRecord(ProbeRecordBase, tag="cap"):
    framework: Name
    state: CapState
    error: Text


ProbeRecord = MemoryRecord | OomRecord | ErrorRecord | ProblemRecord | SnapshotRecord | LoadedRecord | CapRecord
