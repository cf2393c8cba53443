"""The error that ended a job, as read from its log or seen by the probe."""

from typing import Literal

from gpuroom_core.wire.report import Bytes, Name, Record, Small, Text

FailureKind = Literal[
    "gpu_oom",
    "gpu_oom_hint",  # a library could not start or copy, which a full GPU often causes
    "card_not_free",
    "model_too_big",  # the library has worked out that the model, or its KV cache, cannot fit
    "no_batch_size",  # a batch-size finder ran out of memory with every size
    "bad_ordinal",
    "host_ram",
    "shared_memory",
    "killed",  # SIGKILL, from the kernel or from a person
    "stopped",  # by a scheduler's time limit, `scancel`, Ctrl-C or the like
    "other_error",  # an exception that is not about memory
]


class SourceLine(Record):
    file: Text
    line: Small
    function: Name | None = None
    text: Text | None = None

    @property
    def label(self) -> str:
        return f"{self.file.rpartition('/')[2]}:{self.line}"


class Failure(Record):
    """An error, with the figures that it gives."""

    kind: Name  # a FailureKind, or one that only a newer version knows
    source: Name  # the program that wrote the message
    quote: Text
    gpu: Small | None = None  # counted within the job's CUDA_VISIBLE_DEVICES
    requested_bytes: Bytes | None = None
    total_bytes: Bytes | None = None
    free_bytes: Bytes | None = None
    own_bytes: Bytes | None = None
    others_bytes: Bytes | None = None
    unallocated_bytes: Bytes | None = None  # reserved by PyTorch but not in use
    limit_bytes: Bytes | None = None  # a cap on the job's allocator, set by the job or by `run --limit`
    location: SourceLine | None = None  # the innermost line of the user's own code
    rank: Small | None = None
    max_tokens: Small | None = None  # the longest sequence that the KV cache has room for
    has_expandable_segments: bool = True  # PyTorch 2.0 and older stop if they are given that option
    survived_oom: bool = False  # an earlier OOM was caught, and the job went on
    is_secondary: bool = False  # it only says that something else failed, such as another rank
    engine: Name | None = None  # the inference server whose code is in the traceback

    @property
    def fragmented(self) -> bool:
        """Whether the job's own cache had enough memory for the request, but not in one contiguous block."""
        if self.unallocated_bytes is None or self.requested_bytes is None or not self.total_bytes:
            return False
        return self.unallocated_bytes >= max(self.requested_bytes, self.total_bytes // 20)

    @property
    def met_own_limit(self) -> bool:
        """Whether the GPU had room for the request, and only the job's own cap refused it."""
        if self.limit_bytes is None or self.requested_bytes is None or self.free_bytes is None:
            return False
        return self.free_bytes >= self.requested_bytes
