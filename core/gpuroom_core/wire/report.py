"""What an agent sends to the server: report format 1.

Fields may be added, with defaults. No field may change its meaning, because old agents and old spools stay in use.
`None` always means unknown. Within a reading, times are ages in seconds, so a wrong clock on the node does not affect
them.
"""

from typing import Annotated

from msgspec import Meta, Struct

from gpuroom_core.units import MAX_BYTES, MIB
from gpuroom_core.wire.claim import Ledger, ServerClaims

FORMAT_VERSION = 1
REPORT_EVERY_S = 5.0
PEAK_WINDOW_S = 60
WRONG_CLOCK_S = 5  # A node's clock is reported as wrong if it differs from the server's by more than this.
ONE_END_S = 15  # Processes of one job that end within this time count as one ending of the job.
# Listed sizes add up to as much as 73 MiB less than `used`; the smallest CUDA context is 107 MiB.
NO_JOB_BYTES = 100 * MIB
_MPS_SERVER_BYTES = 1024 * MIB  # Its own use is a CUDA context, which is smaller than this.

MAX_GPUS = 256
MAX_PROCESSES_PER_GPU = 256
MAX_ENDINGS = 64
MAX_ENVELOPES = 2048
MAX_ENVELOPE_S = 3600
MAX_USAGE_LINES = 1024
MAX_REPORTS_PER_BATCH = 200
MAX_NAME_CHARS = 253
MAX_TEXT_CHARS = 1024
MAX_POINTS = 1024
MAX_GAPS = 16
MAX_OVERRUNS = 4
MAX_JOBS = 1024
MAX_JOB_HOURS = 7 * 24

Bytes = Annotated[int, Meta(ge=0, le=MAX_BYTES)]
Seconds = Annotated[float, Meta(ge=0, le=1e10)]
Epoch = Annotated[float, Meta(ge=0, le=1e10, description="Seconds since 1970")]
Offset = Annotated[float, Meta(ge=-1e10, le=1e10)]
Amount = Annotated[float, Meta(ge=0, le=1e24)]
Small = Annotated[int, Meta(ge=0, lt=2**31)]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_CHARS)]
Text = Annotated[str, Meta(max_length=MAX_TEXT_CHARS)]
# Seconds ago, lowest bytes, highest bytes; oldest first.
Curve = Annotated[list[tuple[Seconds, Bytes, Bytes]], Meta(max_length=MAX_POINTS)]
# Times with no readings, each from so many seconds ago to so many seconds ago.
Gaps = Annotated[tuple[tuple[Seconds, Seconds], ...], Meta(max_length=MAX_GAPS)]


class Record(Struct, omit_defaults=True, gc=False):
    """Records have no reference cycles, so the garbage collector need not track the millions that a server handles."""


class Device(Record):
    """The fixed properties of a GPU or a MIG instance."""

    uuid: Name
    index: Small
    name: Name | None = None
    total_bytes: Bytes | None = None
    reserved_bytes: Bytes | None = None
    pci_bus_id: Name | None = None
    mig_index: Small | None = None  # set on an instance, whose `index` is its parent's
    partitioned: bool = False  # a MIG parent
    nvlink_group: Small | None = None  # GPUs of a node with the same value are connected by NVLink
    unified: bool = False  # shares the host's RAM, and the figures are the host's
    minor_number: Small | None = None  # the N of /dev/nvidiaN, which need not be the index
    gpu_instance_id: Small | None = None  # the driver's id of a MIG instance, which its Xids carry
    is_numa_node: bool = False  # the operating system manages its memory, and keeps pages there after a job has ended
    vendor: Name | None = None  # such as "AMD"; None is NVIDIA
    partition: Name | None = None  # the mode, such as "CPX", if this is a part of an AMD card

    @property
    def label(self) -> str:
        return str(self.index) if self.mig_index is None else f"{self.index}:{self.mig_index}"

    @property
    def usable_bytes(self) -> int | None:
        return None if self.total_bytes is None else self.total_bytes - (self.reserved_bytes or 0)

    @property
    def known_uuid(self) -> str | None:
        return None if self.uuid.startswith(UNKNOWN_UUID) else self.uuid


# Prefix of the key for a GPU that failed before it ever gave its UUID.
UNKNOWN_UUID = "unknown-"


class Vitals(Record):
    utilization_ratio: Annotated[float, Meta(ge=0, le=1)] | None = None
    memory_utilization_ratio: Annotated[float, Meta(ge=0, le=1)] | None = None
    temperature_celsius: Small | None = None
    power_watts: Amount | None = None
    sm_clock_mhz: Small | None = None
    memory_clock_mhz: Small | None = None
    uncorrected_ecc_errors: Amount | None = None
    compute_mode: Name | None = None  # "prohibited" or "exclusive_process"; None is the default mode
    needs_recovery: bool | None = None  # the driver's own advice, on drivers that give it


class Identity(Record):
    """A process's owner, command and container."""

    pid: Small
    user: Name | None = None
    name: Name | None = None
    command: Text | None = None
    container: Name | None = None
    namespace: Name | None = None
    pod: Name | None = None
    slurm_job: Name | None = None
    claim_id: Name | None = None  # GPUROOM_CLAIM in its environment
    ancestors: Annotated[tuple[Small, ...], Meta(max_length=64)] = ()
    local_rank: Small | None = None  # LOCAL_RANK in its environment, which torchrun and others set
    error_file: Text | None = None  # the path of its stderr, if that is a regular file
    error_file_start: Bytes = 0  # what the file held before, if the process appends to it
    user_is_uncertain: bool = False  # `user` is only the host's name for a uid that a container may have chosen
    pod_container: Name | None = None  # the container's name in its pod
    slurm_alias: Name | None = None  # `36_2` for a task of an array, `36+1` for a component of a heterogeneous job
    slurm_account: Name | None = None
    notebook: Name | None = None  # of a Jupyter kernel: the file's name when the kernel started, without its folder

    @property
    def certain_user(self) -> str | None:
        """Alerts go by this, so that nobody is told, blamed or silenced because of a guess."""
        return None if self.user_is_uncertain else self.user


class Growth(Record):
    """A steady rise in memory."""

    bytes_per_s: Amount
    seen_s: Seconds  # the observed length of the rise
    oom_in_s: Seconds  # until the GPU is full, if it goes on


class Process(Record):
    """One process on one GPU."""

    id: Name
    identity: Identity
    age_s: Seconds
    used_bytes: Bytes | None = None
    peak_bytes: Bytes | None = None  # over its whole life
    expected_peak_bytes: Bytes | None = None  # like `peak_bytes`, but without an old start-up peak
    idle_s: Seconds | None = None
    growth: Growth | None = None
    graphics_only: bool = False
    mps_server: bool = False
    never_worked: bool = False  # as far as was seen; `idle_s` then counts from the first reading, and so starts at 0

    @property
    def is_job(self) -> bool:
        """A desktop takes room but is no job. Nor is an MPS server, unless it holds the memory of unlisted clients."""
        return not (self.graphics_only or (self.mps_server and (self.used_bytes or 0) <= _MPS_SERVER_BYTES))


class Xid(Record):
    code: Small
    ago_s: Seconds


class ScheduledJob(Record):
    """A Slurm job or a pod."""

    slurm_job: Name | None = None
    slurm_alias: Name | None = None
    account: Name | None = None
    namespace: Name | None = None
    pod: Name | None = None
    user: Name | None = None  # never a guess
    name: Name | None = None  # Slurm's --job-name
    node_count: Small | None = None
    restart_count: Small | None = None  # how often Slurm had requeued it before this run

    @property
    def key(self) -> str:
        return self.slurm_job or f"{self.namespace or ''}/{self.pod}"

    @property
    def id(self) -> str:
        """As `gpuroom job` takes it."""
        return self.slurm_alias or self.key.removeprefix("/")

    @property
    def title(self) -> str:
        return f"Slurm job {self.id}" if self.slurm_job else f"pod {self.id}"


class Allocation(Record):
    """A GPU that a scheduler has given to a job."""

    job: ScheduledJob
    idle_s: Seconds | None = None  # how long the job has been seen to do no work on it, since it last did
    opened: bool = False  # the job has held memory on it at some time


class Gpu(Record):
    device: Device
    fault: Text | None = None  # why it is unhealthy
    released: bool = False  # the agent has released the driver on request
    used_bytes: Bytes | None = None
    peak_bytes: Bytes | None = None  # over the last PEAK_WINDOW_S
    flat_s: Seconds = 0.0  # since memory last rose, or else since it was first read
    rise_seen: bool = True
    climb_bytes_per_s: Amount | None = None  # a rise within the last minute, too quick for `growth`
    unlisted_bytes: Bytes | None = None
    unlisted_peak_bytes: Bytes | None = None
    unlisted_age_s: Seconds = 0.0
    unlisted_growth: Growth | None = None
    vitals: Vitals | None = None
    processes: Annotated[list[Process], Meta(max_length=MAX_PROCESSES_PER_GPU)] | None = None
    xids: Annotated[tuple[Xid, ...], Meta(max_length=32)] = ()
    fault_code: Name | None = None  # the agent of 512f7a3 sends no codes
    allocations: Annotated[tuple[Allocation, ...], Meta(max_length=MAX_JOBS)] = ()


class Reading(Record):
    """A node at one moment."""

    gpus: Annotated[list[Gpu], Meta(max_length=MAX_GPUS)]
    driver_version: Name | None = None
    driver_fault: Text | None = None
    driver_gaps: Annotated[list[Text], Meta(max_length=32)] = []  # readings that the driver refuses, and why
    sample_every_s: Seconds | None = None
    managed: bool = False
    agent_version: Name | None = None
    clock_error_s: Offset | None = None  # the node's wall clock minus the server's
    dropped_reports: Small = 0
    driver_fault_code: Name | None = None
    driver_gap_codes: Annotated[list[Name], Meta(max_length=32)] = []  # one for each gap
    hides_commands: bool = False
    exporter: Name | None = None  # such as "dcgm-exporter", if the readings come from one and not from the driver


class Envelope(Record):
    """The lowest and highest use in each of several consecutive seconds.

    Overlapping envelopes are merged by min and max, so it is safe to send one twice.
    """

    uuid: Name
    start: Annotated[int, Meta(ge=0, le=10**10)]
    min_bytes: Annotated[list[Bytes], Meta(max_length=MAX_ENVELOPE_S)]
    max_bytes: Annotated[list[Bytes], Meta(max_length=MAX_ENVELOPE_S)]
    utilization_percent: Annotated[int, Meta(ge=0, le=100)] | None = None  # the mean over all of these seconds

    def __post_init__(self) -> None:
        if len(self.min_bytes) != len(self.max_bytes):
            raise ValueError("min_bytes and max_bytes must be equally long")


class Neighbour(Record):
    """Another process on the GPU during a job's last minute."""

    identity: Identity
    age_s: Seconds
    before_bytes: Bytes | None = None  # a minute before the end, or when the job began; 0 if it came later
    peak_bytes: Bytes | None = None  # within that minute
    growth: Growth | None = None
    left_ago_s: Seconds | None = None  # None if it was still there at the end


class Recording(Record):
    """The memory history of a process that has ended. All ages count back from its end."""

    life: Curve
    last_minute: Curve
    gpu_last_minute: Curve
    neighbours: Annotated[list[Neighbour], Meta(max_length=16)]
    unlisted_bytes: Bytes | None = None
    xids: Annotated[tuple[Xid, ...], Meta(max_length=32)] = ()
    gaps: Gaps = ()
    unobserved_s: Seconds = 0.0  # the recording stops when the process was last seen; it ended within this time after


class Overrun(Record):
    """Another job that held more on a GPU than it had claimed there."""

    identity: Identity  # of its largest process
    claimed_bytes: Bytes  # 0 if it was given another GPU
    used_bytes: Bytes


class ClaimAtEnd(Record):
    """A job's claim on one GPU, in the job's last seconds."""

    gpu_label: Name
    claimed_bytes: Bytes
    used_bytes: Bytes = 0  # by all of the job's processes; a lower bound
    room_bytes: Bytes | None = None  # the GPU's memory, less what others held
    overruns: Annotated[list[Overrun], Meta(max_length=MAX_OVERRUNS)] = []  # the largest excess is first

    @property
    def missing_bytes(self) -> int:
        """The part of the claim that the job is known not to have had."""
        return 0 if self.room_bytes is None else max(0, self.claimed_bytes - self.room_bytes)


class Ending(Record):
    """A process that has left a GPU, as it was when last seen."""

    process: Process
    device: Device
    ended_at: Epoch
    recording: Recording | None = None
    claim: ClaimAtEnd | None = None  # the server adds it
    logged_oom: bool = False  # its stderr is a file, and that ends with a GPU OOM error


class UsageHour(Record):
    """One user's running totals for one hour and agent instance. They only rise, so it is safe to send them twice."""

    hour: Annotated[int, Meta(ge=0, le=10**10)]
    user: Name | None
    gpu_s: Amount = 0.0
    held_byte_s: Amount = 0.0
    idle_byte_s: Amount = 0.0
    busy_byte_s: Amount = 0.0  # held, minus idle, minus the time when the activity was unknown


class JobGpu(Record):
    """What a job has done with one GPU. Time without readings adds to none of the totals."""

    device: Device
    given: bool = False  # the scheduler is known to have given it; otherwise only the job's processes were seen
    opened: bool = False
    shared: bool = False  # another job used it at the same time, so its utilisation is not this job's alone
    peak_bytes: Bytes | None = None
    seen_s: Amount = 0.0  # with a memory reading
    used_s: Amount = 0.0
    idle_s: Amount = 0.0
    measured_s: Amount = 0.0  # with a known utilisation
    busy_s: Amount = 0.0  # the sum of utilisation times time


class JobHour(Record):
    """A job's running totals on one node for one hour. In seconds of a GPU, a MIG instance counts by its size."""

    hour: Annotated[int, Meta(ge=0, le=10**10)]
    allocated_s: Amount = 0.0
    used_s: Amount = 0.0
    idle_s: Amount = 0.0
    measured_s: Amount = 0.0
    busy_s: Amount = 0.0
    # These four are as in UsageHour.
    gpu_s: Amount = 0.0
    held_byte_s: Amount = 0.0
    idle_byte_s: Amount = 0.0
    busy_byte_s: Amount = 0.0


class JobExit(Record):
    """How a job ended, from Slurm's epilog."""

    exit_status: Small | None = None
    signal: Small | None = None
    reason: Name | None = None  # Slurm's word, such as `TimeLimit`; or `Requeued`

    @property
    def shell_status(self) -> int | None:
        return 128 + self.signal if self.signal else self.exit_status


class JobOnNode(Record):
    """A job's totals on one node. One with a later `seen_at` replaces the others, so it is safe to send it twice."""

    id: Name
    job: ScheduledJob
    started_at: Epoch
    seen_at: Epoch
    gpus: Annotated[list[JobGpu], Meta(max_length=MAX_GPUS)] = []
    hours: Annotated[list[JobHour], Meta(max_length=MAX_JOB_HOURS)] = []  # the latest ones
    ended: bool = False
    exit: JobExit | None = None
    exporter: Name | None = None  # as in Reading


class Report(Record):
    node: Name
    agent: Name  # constant across restarts within one boot; distinguishes a restart from a name conflict
    instance: Name  # new at each start
    sequence: Annotated[int, Meta(ge=0, lt=2**53)]
    taken_at: Epoch
    clock_offset_s: Offset | None = None  # add to the report's times to get the server's
    simulated: bool = False
    reading: Reading | None = None  # absent from a backlog, which is history only
    envelopes: Annotated[list[Envelope], Meta(max_length=MAX_ENVELOPES)] = []
    endings: Annotated[list[Ending], Meta(max_length=MAX_ENDINGS)] = []
    usage: Annotated[list[UsageHour], Meta(max_length=MAX_USAGE_LINES)] = []
    ledger: Ledger | None = None  # only with a reading; the agent of 512f7a3 sends none
    jobs: Annotated[list[JobOnNode], Meta(max_length=MAX_JOBS)] = []


class Batch(Struct):
    version: int
    reports: Annotated[list[Report], Meta(max_length=MAX_REPORTS_PER_BATCH)]


class Receipt(Struct):
    """The server's answer, given once the batch is on disk."""

    server_time: float
    release_driver: bool = False
    hide_commands: bool = False
    server_claims: ServerClaims | None = None  # if the report had a ledger
