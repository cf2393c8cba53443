"""The result of an analysis. These fields are the keys of `gpuroom analyze --json`."""

from msgspec import Struct

from gpuroom_core.tracking.shape import Shape
from gpuroom_core.wire.report import Curve
from gpuroom_core.wire.values import Kind, Severity


class AlertRaised(Struct):
    """An alert began, or became more severe."""

    kind: Kind
    severity: Severity
    at_seconds: float
    oom_in_seconds: float | None
    summary: str
    action: str


class AlertLowered(Struct):
    """An alert became less severe, or ended (no severity)."""

    kind: Kind
    severity: Severity | None
    at_seconds: float


class Session(Struct):
    """A stretch of readings with no hole in it."""

    from_seconds: float
    to_seconds: float
    samples: int
    peak_bytes: int
    shape: Shape | None


class Hole(Struct):
    """A time with no readings, from the last reading before it to the first one after it."""

    from_seconds: float
    to_seconds: float


class GpuAnalysis(Struct):
    gpu: int | str  # its index, or else whatever the log calls it
    name: str | None
    samples: int
    from_seconds: float
    to_seconds: float
    total_bytes: int
    peak_bytes: int
    shape: Shape | None
    alerts: list[AlertRaised]
    eased: list[AlertLowered]
    curve: Curve
    sessions: list[Session] = []
    holes: list[Hole] = []


class Analysis(Struct):
    """Times count from the log's first sample."""

    gpus: list[GpuAnalysis]
    skipped_lines: int
    notes: list[str]
