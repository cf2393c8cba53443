"""The bodies of the REST API, version 1. Bytes are integers, times RFC 3339, and `null` is unknown."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from gpuroom_core.wire.alert_api import AlertView
from gpuroom_core.wire.claim import Claim
from gpuroom_core.wire.failure import SourceLine
from gpuroom_core.wire.report import MAX_GPUS, MAX_NAME_CHARS, Bytes, Ending, Name, ScheduledJob, Seconds, Small, Text
from gpuroom_core.wire.run_facts import AllocatorRecording, Holder, RunFacts
from gpuroom_core.wire.values import (
    AnyClaimState,
    AnyConfidence,
    AnyJobState,
    AnyRefusalCode,
    AnyRole,
    AnyVerdict,
    PlacementPolicy,
)

DEFAULT_PORT = 9478


def to_datetime(epoch_s: float) -> datetime:
    return datetime.fromtimestamp(round(epoch_s, 3), UTC)


class Problem(Struct, omit_defaults=True):
    error: str
    code: str | None = None  # where one status has several causes, such as `queue_full` and `rate_limited`


class Server(Struct):
    version: str
    time: datetime
    role: AnyRole | None  # of the caller's token
    simulated: bool  # this database holds simulated data
    features: list[str] = []  # the request fields that it reads, beyond those that every server reads


class NodeView(Struct):
    node: str
    up: bool
    last_seen: datetime
    gpus: int
    simulated: bool
    managed: bool
    drained: str | None  # the reason; empty if none was given
    driver_version: str | None
    agent_version: str | None
    sample_every_seconds: float | None
    clock_error_seconds: float | None
    dropped_reports: int
    problems: list[str]  # a failing driver, a wrong clock, a second agent under this name
    problem_codes: list[str] = []  # one for each problem
    exporter: str | None = None  # such as "dcgm-exporter", if the readings come from one and not from the driver


class Nodes(Struct):
    nodes: list[NodeView]
    next_offset: int | None = None


class ProcessView(Struct):
    id: str
    pid: int
    user: str | None
    name: str | None
    command: str | None
    container: str | None
    namespace: str | None
    pod: str | None
    slurm_job: str | None
    claim_id: str | None
    node: str
    gpu: int
    gpu_label: str  # tells a MIG instance from its parent, as a GPU's `label` does
    uuid: str | None
    used_bytes: int | None
    peak_bytes: int | None
    started_at: datetime  # on this GPU
    ended_at: datetime | None
    idle_seconds: float | None
    growth_bytes_per_second: float | None
    oom_in_seconds: float | None
    simulated: bool
    user_is_uncertain: bool = False  # `user` is only the host's name for a uid that a container may have chosen
    slurm_alias: str | None = None  # `36_2` for a task of an array, `36+1` for a component of a heterogeneous job
    account: str | None = None  # Slurm's
    local_rank: int | None = None
    short_command: str | None = None  # the script's or notebook's name and its arguments, without the interpreter
    last_seen_at: datetime | None = None  # only if its node is silent; the figures are then from that time


class Processes(Struct):
    processes: list[ProcessView]
    next_offset: int | None = None


class GpuClaim(Struct):
    id: str
    user: str | None
    claimed_bytes: int
    used_bytes: int | None  # by the processes matched to it


class HeldBackRoom(Struct):
    """Room that later requests cannot get, because a waiting claim needs it."""

    claim_id: str
    user: str | None
    request: str
    held_back_bytes: int


class GpuAllocation(Struct):
    """A Slurm job or a pod to which the scheduler has given the GPU."""

    job: str  # as `gpuroom job` takes it
    slurm_job: str | None
    namespace: str | None
    pod: str | None
    user: str | None
    idle_seconds: float | None


class GpuView(Struct):
    node: str
    index: int
    label: str  # "2", or "2:0" for the first MIG instance of GPU 2
    uuid: str | None
    name: str | None
    healthy: bool
    stale: bool  # its node has stopped reporting, so its readings are null
    simulated: bool
    unified_memory: bool
    mig_index: int | None
    partitioned: bool
    nvlink_group: int | None
    unavailable: str | None  # why it cannot be chosen
    total_bytes: int | None
    reserved_bytes: int | None
    used_bytes: int | None = None
    peak_bytes: int | None = None  # over the last 60 s
    room_bytes: int | None = None
    claimed_bytes: int = 0
    unlisted_bytes: int | None = None
    utilization_ratio: float | None = None
    temperature_celsius: int | None = None
    power_watts: float | None = None
    oom_in_seconds: float | None = None
    processes: list[ProcessView] = []
    processes_known: bool = False  # if not, an empty list does not mean that nothing runs
    claims: list[GpuClaim] = []
    unavailable_code: str | None = None
    fault_code: str | None = None  # why it is unhealthy
    held_back: list[HeldBackRoom] = []  # parts of `room_bytes`; given only by `GET gpus` and `GET advice`
    allocations: list[GpuAllocation] = []
    vendor: str = "NVIDIA"
    exporter: str | None = None  # as for its node; the processes and `peak_bytes` are then unknown
    managed: bool = False  # as for its node
    offered_bytes: int | None = None  # what a request for any GPU can get here; null if none is sent here

    @property
    def room_left_bytes(self) -> int | None:
        """What a new request can get. For a GPU that is not offered to all, what one that names it could get."""
        if self.offered_bytes is not None:
            return self.offered_bytes
        return self.room_bytes and self.room_bytes - sum(share.held_back_bytes for share in self.held_back)


class Gpus(Struct):
    gpus: list[GpuView]
    next_offset: int | None = None


class Advice(Struct):
    node: str
    gpus: list[GpuView]
    cuda_visible_devices: str
    reasons: list[str]


class Refused(Struct):
    error: str
    code: AnyRefusalCode
    reasons: list[str]
    nodes_with_room: list[str] = []  # some other nodes on which the request fits now; the best is first
    nodes_to_wait_on: list[str] = []  # from `GET advice` for any node: some on which it fits once jobs have ended


class ClaimRequest(Struct, omit_defaults=True):
    mem: Name | int | None = None  # a number is decoded only so that the error can ask for a unit
    count: Annotated[int, Meta(ge=1, le=MAX_GPUS)] = 1
    node: Name | None = None
    model: Name | None = None
    uuids: Annotated[list[Name], Meta(max_length=MAX_GPUS)] | Annotated[str, Meta(max_length=16384)] | None = None
    policy: PlacementPolicy = "spread"
    outside_allocation: bool = False  # if set, a managed node is chosen only if `uuids` omits some of its GPUs
    user: Name | None = None
    pid: Small | None = None
    ttl_seconds: Annotated[float, Meta(ge=1, le=3600)] = 60.0
    wait: bool = False


class ClaimView(Struct):
    id: str
    state: AnyClaimState
    user: str | None
    request: str
    node: str | None
    uuids: list[str]
    claimed_bytes: int  # over all its GPUs
    created_at: datetime
    expires_at: datetime


class Claims(Struct):
    claims: list[ClaimView]
    next_offset: int | None = None


class Grant(Struct):
    """A claim as its owner sees it. When `state` is `held`, it names the node and the GPUs."""

    id: str
    state: AnyClaimState
    expires_at: datetime
    node: str | None
    gpus: list[GpuView]
    cuda_visible_devices: str | None
    reasons: list[str]
    alerts: list[AlertView] = []  # those on its GPUs, and those about its job on another GPU
    ask_again_seconds: float | None = None  # when to renew it
    secret: str | None = None  # only in the answer that creates it
    hide_commands: bool = False  # the outcome must then hold no source lines, names or error messages
    held_back_uuids: list[str] = []  # while it waits, it holds back room on these GPUs
    released_ids: list[str] = []  # of claims that have ended, although they still have a file on the node

    @property
    def is_held(self) -> bool:
        """A state that only a newer server knows counts as held if the claim has GPUs."""
        return self.state == "held" or (self.state != "waiting" and bool(self.gpus))


class JobLabel(Struct):
    """A job as its owner's `gpuroom jobs` lists it."""

    node: Name
    gpu_labels: Annotated[list[Name], Meta(max_length=MAX_GPUS)]
    state: Annotated[AnyJobState, Meta(max_length=MAX_NAME_CHARS)]
    cause: Name | None = None
    id: Name | None = None  # such as "j12"; each user has their own on each node
    command: Text | None = None


class Outcome(Struct):
    """How a job ended, from `gpuroom run` or `gpuroom queue`."""

    command_key: Name
    exit_status: Small
    duration_seconds: Seconds
    peak_bytes: Bytes | None = None  # the highest on any one GPU
    out_of_memory: bool = False
    facts: RunFacts | None = None
    ended_seconds_ago: Seconds = 0.0  # for an outcome that had to wait for the server
    job: JobLabel | None = None
    scheduled_job: ScheduledJob | None = None  # the Slurm job or pod in which it ran


class NodeClaim(Struct):
    """A claim that a node has granted while the server was away."""

    secret: Name
    claim: Claim


class EndedRun(Struct):
    """The outcome of a job whose claim the server may never have known."""

    claim_id: Name
    secret: Name
    user: Name | None
    outcome: Outcome


class Run(Struct):
    id: str  # of its claim
    user: str | None
    command_key: str
    exit_status: int
    duration_seconds: float
    peak_bytes: int | None
    out_of_memory: bool
    ended_at: datetime


class Runs(Struct):
    runs: list[Run]
    next_offset: int | None = None


class EndedJob(Struct):
    """An attempt that `run` or `queue` has reported, or else a process that has left a GPU."""

    run_id: str | None = None
    process: ProcessView | None = None  # the one that best shows the end; null if the driver never listed the job
    id: str | None = None  # in its owner's `gpuroom jobs`
    user: str | None = None
    command: str | None = None
    node: str | None = None
    gpu_labels: list[str] = []
    ended_at: datetime | None = None
    duration_seconds: float | None = None
    peak_bytes: int | None = None
    exit_status: int | None = None
    state: AnyJobState | None = None  # null if nothing shows whether it has failed
    cause: str | None = None  # as in `why`
    outcome: str = ""  # the cause in a few words
    simulated: bool = False
    user_is_uncertain: bool = False  # as for a process
    short_command: str | None = None  # as for a process


class EndedJobs(Struct):
    jobs: list[EndedJob]
    next_offset: int | None = None


class Point(Struct, gc=False):
    time: datetime
    min_bytes: int
    max_bytes: int
    utilization_ratio: float | None = None  # the mean


class History(Struct):
    node: str
    uuid: str
    total_bytes: int | None
    step_seconds: int
    simulated: bool
    points: list[Point]


class Postmortem(Struct):
    verdict: AnyVerdict
    confidence: AnyConfidence
    summary: str
    evidence: list[str] = []
    suggestions: list[str] = []
    shape: str | None = None
    cause: str | None = None  # more exact than the verdict; later releases can add values
    location: SourceLine | None = None  # the user's line that failed
    rank: int | None = None  # that failed first
    requested_bytes: int | None = None
    holders: list[Holder] = []
    allocator: AllocatorRecording | None = None


class Why(Postmortem, kw_only=True):
    process: ProcessView
    exit_status: int | None
    ending: Ending | None  # with the recordings; null while the process lives
    facts: RunFacts | None = None  # null unless `gpuroom run` started it
    gpu_reserved_bytes: int | None = None  # the part of its GPU that the driver keeps
    short_commands: list[str | None] = []  # one for each neighbour in the recording


class RunWhy(Postmortem, kw_only=True):
    job: EndedJob


class DrainRequest(Struct):
    node: Name
    gpu: Name | None = None  # index or UUID; null for the whole node
    drained: bool = True
    reason: Text = ""
    release_driver: bool = False


UsageBy = Literal["user", "node", "account", "namespace", "job"]


class UsageLine(Struct):
    name: str | None
    gpu_hours: float  # while memory was held
    held_byte_hours: int | None  # null if the driver never gave a process's size
    used_byte_hours: int | None  # held while the process did work; null if the driver never said which did
    idle_byte_hours: int | None  # null in the same case as `used_byte_hours`
    # These are only about the GPUs of Slurm jobs and pods, and are null if there were none.
    allocated_gpu_hours: float | None = None
    used_gpu_hours: float | None = None
    idle_gpu_hours: float | None = None  # also if no process opened the GPU
    utilization_ratio: float | None = None
    # These are set only for a job.
    user: str | None = None
    account: str | None = None
    namespace: str | None = None
    peak_bytes: int | None = None  # the highest on one GPU
    gpu_total_bytes: int | None = None


class RecentJob(Struct):
    """A Slurm job or a pod."""

    usage: UsageLine
    state: str | None = None  # as in its report; null if it has no report
    outcome: str = ""


class RecentJobs(Struct):
    jobs: list[RecentJob]
    time: datetime
    simulated: bool
    next_offset: int | None = None


class Usage(Struct):
    by: UsageBy
    since: datetime
    until: datetime
    simulated: bool
    usage: list[UsageLine]
    next_offset: int | None = None
