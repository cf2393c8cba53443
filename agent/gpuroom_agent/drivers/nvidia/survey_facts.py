"""What `survey.py` finds out about a driver."""

from msgspec import Struct


class GpuFacts(Struct):
    index: int
    open_s: float
    errors: dict[str, int | None] = {}  # NVML's error code for each call that failed
    has_persistence_mode: bool | None = None
    minor_number: int | None = None
    used_v1_bytes: int | None = None
    used_v2_bytes: int | None = None
    reserved_bytes: int | None = None
    is_partitioned: bool = False
    pids: dict[str, list[int]] = {}  # by the kind of list
    listed_bytes: dict[int, int] = {}  # by PID
    sampled_pids: set[int] = set()


class Survey(Struct):
    init_s: float
    driver_version: str | None
    gpus: list[GpuFacts]
    calls_s: dict[str, list[float]] = {}  # how long each call took, by its name
    most_processes: int = 0
    samples: int = 0
    impossible_samples: int = 0
    unlisted_samples: int = 0
