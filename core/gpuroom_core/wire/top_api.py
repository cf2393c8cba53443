"""The REST API's query and body for `gpuroom top`: a part of the cluster's sorted and filtered rows."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from gpuroom_core.wire.api import GpuView, NodeView, ProcessView

MAX_TOP_ROWS = 10_000

TopSort = Literal["node", "memory", "room", "util", "temp", "power", "time", "growth"]


class TopSelection(Struct, frozen=True):
    """Which rows there are, and their order."""

    node: str | None = None
    user: str | None = None
    sort: TopSort = "node"
    reverse: bool = False
    processes: bool = True


class TopQuery(Struct, frozen=True):
    selection: TopSelection
    offset: int = 0
    limit: int | None = None  # None means all rows


class GpuUser(Struct):
    """A user who has processes on a GPU."""

    user: str | None
    user_is_uncertain: bool


class TopRow(Struct, omit_defaults=True):
    """A node's heading, a GPU, or a process of the GPU above it."""

    node: NodeView | None = None
    models: list[str | None] = []  # of the node's GPUs
    gpu: GpuView | None = None  # Its `processes` are left empty, because they have rows of their own.
    users: list[GpuUser] = []  # of the GPU; the one who holds most is first
    silent_seconds: float | None = None  # of the GPU's node, if that is down
    process: ProcessView | None = None


class TopTotals(Struct):
    """Of all nodes that were asked for, whatever the user and the rows."""

    nodes: int
    nodes_down: int
    gpus: int
    room_bytes: int | None  # null if no GPU can be chosen
    waiting_claims: int


class TopPage(Struct):
    time: datetime
    simulated: bool
    totals: TopTotals
    rows: list[TopRow]
    offset: int  # of the first row; lower than was asked for, if the page would otherwise pass the end
    row_count: int  # on all pages
    next_offset: int | None = None
