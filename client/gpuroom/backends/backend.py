"""The questions that commands ask, whether a server or this node answers them."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct, field

from gpuroom.backends.own_claim import OwnClaim
from gpuroom_core.wire import alert_api, api
from gpuroom_core.wire.report import Ending, Gpu
from gpuroom_core.wire.run_facts import RunFacts

if TYPE_CHECKING:
    from gpuroom.backends.top_answer import TopAnswer
    from gpuroom_agent.monitor import Observation
    from gpuroom_core.wire.top_api import TopQuery


class DriverReader(Protocol):
    def read(self, watch_s: float = 0.0) -> "Observation": ...

    def close(self) -> None: ...


class Snapshot(Struct):
    """The cluster as `status` shows it. These fields are the keys of `status --json`."""

    gpus: list[api.GpuView]
    nodes: list[api.NodeView]  # empty without a server
    alerts: list[alert_api.AlertView]
    claims: list[api.ClaimView]
    server: str | None  # None means that it was read from this machine's driver
    note: str | None = None  # why the server was not used
    time: datetime = field(default_factory=lambda: datetime.now(UTC))  # by the clock of whoever answered


class JobQuery(Struct):
    job: str | None  # a PID, a Slurm job or a pod; None means the job that ended last
    user: str | None
    node: str | None


class JobRecord(Struct):
    ended_at: float
    ending: Ending | None
    exit_status: int | None
    claim_id: str | None
    gpus: list[Gpu] = []
    simulated: bool = False
    running: api.Postmortem | None = None  # what the server says about a process that has not ended
    facts: RunFacts | None = None
    slurm_alias: str | None = None
    other_aliases: list[str] = []  # the other tasks on record, if a whole Slurm array was asked for


class Backend(Protocol):
    """`advise` and `claim` raise NoRoom. Every method may raise GpuroomError."""

    def advise(self, request: api.ClaimRequest) -> api.Advice: ...

    def claim(self, request: api.ClaimRequest, own: OwnClaim) -> api.Grant:
        """While the grant is waiting, ask again with the same `own`."""

    def pause(self, seconds: float) -> None:
        """Wait before asking again."""

    def gpus(self, node: str) -> list[api.GpuView]:
        """Empty if the node is not known."""

    def snapshot(self, node: str | None) -> Snapshot:
        """Of one node, or of all nodes if `node` is None."""

    def top(self, query: "TopQuery") -> "TopAnswer":
        """Some of the rows of `gpuroom top`, after all of them were sorted and filtered."""

    def history(self, gpu: api.GpuView, since_s: float, step_s: int) -> list[api.Point]:
        """The GPU's memory in at least the last `since_s` seconds, in steps of `step_s` or finer."""

    def find_job(self, query: JobQuery) -> JobRecord | None: ...

    def jobs_ended_between(self, start: float, end: float, node: str | None) -> list[JobRecord]:
        """This user's jobs, newest first."""

    def runs(self, command_key: str) -> list[api.Run]:
        """This user's latest runs of one command."""
