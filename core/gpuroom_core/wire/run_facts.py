"""What `gpuroom run` has learned about a job besides its exit status. It is stored, so fields may only be added."""

from typing import Annotated

from msgspec import Meta

from gpuroom_core.wire.failure import Failure, SourceLine
from gpuroom_core.wire.report import MAX_GPUS, Amount, Bytes, ClaimAtEnd, Curve, Gpu, Name, Record, Small, Text

MAX_HOLDERS = 24
MAX_NOTES = 8
MODEL_KINDS = ("parameters", "gradients", "optimizer_state")


class Holder(Record):
    """The GPU memory that one variable keeps alive. Each storage is counted for one holder only."""

    name: Text  # empty if it has none, or if names are hidden
    kind: Name  # one of MODEL_KINDS, "activations", "tensors", or "unnamed" if no variable leads to it
    size_bytes: Bytes
    tensors: Small = 0
    container: Name | None = None  # such as "list"; None for a single tensor
    shape: Annotated[list[Annotated[int, Meta(ge=0)]], Meta(max_length=16)] = []  # of its largest tensor
    dtype: Name | None = None
    graphs: Small = 0  # how many of its tensors have an autograd graph
    graph_bytes: Bytes = 0  # the part of its size that those graphs have saved for the backward pass
    passes: Small = 0  # how often those graphs use the same parameter
    estimated: bool = False  # the graphs could not be read, so their size is the allocator's total minus all else
    grows_by: Name | None = None  # "adding", "summing" or "reassigning", if the source has such a line
    grows_at: SourceLine | None = None


class Oom(Record):
    """PyTorch's allocator at the OOM that ended the job. The job's `Failure` has the request."""

    allocated_bytes: Bytes
    reserved_bytes: Bytes
    earlier_peak_bytes: Bytes | None = None  # the highest allocated memory until a second before
    # The most allocations in a row that had no OOM, for each one that is still in use. Every step raises this.
    turnover: Amount = 0.0
    phase: Name | None = None  # "loading", "forward", "backward" or "optimizer"
    sibling_bytes: Bytes = 0  # reserved on the same GPU by the job's other processes
    holders: Annotated[list[Holder], Meta(max_length=MAX_HOLDERS)] = []


class AllocatorCurves(Record):
    allocated: Curve  # in tensors
    reserved: Curve  # in tensors and in the cache


class AllocatorRecording(Record):
    """PyTorch's memory in one process on one GPU, until its OOM or its end."""

    pid: Small
    gpu_label: Name
    peak_bytes: Bytes  # allocated
    life: AllocatorCurves
    last_minute: AllocatorCurves
    gpu_uuid: Name | None = None

    def is_on(self, label: str, uuid: str | None) -> bool:
        """A container numbers its GPUs differently from the node, so the label counts only if the UUID is unknown."""
        return (self.gpu_uuid or self.gpu_label) in (label, uuid)


class RunFacts(Record):
    failure: Failure | None = None
    oom: Oom | None = None
    allocator: AllocatorRecording | None = None  # of the process that failed first, or else of the largest
    uncaught: bool = False  # the probe saw the failure end a process
    caught_ooms: Small = 0  # those that the job survived
    last_caught_oom: Failure | None = None  # only if no failure was seen
    read_stderr: bool = False
    sent_signal: Name | None = None  # by `--on-near-oom`, shortly before the end
    gpus: Annotated[list[Gpu], Meta(max_length=MAX_GPUS)] = []  # those given to the job, at its end, without processes
    probe_problems: Annotated[list[Text], Meta(max_length=MAX_NOTES)] = []
    snapshots: Annotated[list[Text], Meta(max_length=MAX_NOTES)] = []
    claims: Annotated[list[ClaimAtEnd], Meta(max_length=MAX_GPUS)] = []
    limit_bytes: Bytes | None = None  # the `--mem` that `--limit` was to keep the job within
    met_limit: bool = False  # that limit refused the request that ended the job
    not_capped: Name | None = None  # a key of NOT_CAPPED, or one that only a newer version knows
