"""Follow the probe's records: warn of a leak inside PyTorch's cache, and give the facts for the post-mortem."""

import linecache
import os
import threading
import time
from collections.abc import Callable, Mapping

from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.processes.redaction import redact_command
from gpuroom_core.alerts.sentences import LEAK_ACTION, when_full
from gpuroom_core.alerts.thresholds import Thresholds
from gpuroom_core.postmortem.cache_words import describe_cache_now
from gpuroom_core.postmortem.probe_log import ProbeLog
from gpuroom_core.postmortem.summary import describe_climb
from gpuroom_core.tracking.allocator import AllocatorTrack
from gpuroom_core.tracking.climb import Climb
from gpuroom_core.units import MIB, format_bytes
from gpuroom_core.wire.probe import ProbeRecord
from gpuroom_core.wire.run_facts import RunFacts
from gpuroom_core.wire.scrubbing import rewrite_job_text

_MAX_SOURCE_BYTES = 4 * MIB
# The most that PyTorch can reserve on a GPU, from its UUID or label and what is reserved now. None if unknown.
FindLimit = Callable[[str, int], int | None]


class JobInspector:
    def __init__(
        self,
        given_gpus: Mapping[str, tuple[str, str | None]],
        thresholds: Thresholds,
        find_limit_bytes: FindLimit,
        on_danger: Callable[[], None] = lambda: None,
    ) -> None:
        self._find_limit_bytes, self._on_danger = find_limit_bytes, on_danger
        self._log, self._thresholds, self._lock = ProbeLog(given_gpus), thresholds, threading.RLock()
        self._warned: set[str] = set()

    def add(self, record: ProbeRecord) -> None:
        with self._lock:
            track = self._log.add(record)
        if track and "leak" not in self._thresholds.disabled:
            self._warn_of_leak(track)

    def add_problem(self, text: str) -> None:
        with self._lock:
            self._log.add_problem(text)

    def describe_cache(self, uuid: str | None) -> list[str]:
        """What to add to a warning about this GPU."""
        with self._lock:
            live = [each for each in self._log.tracks() if each.latest.at > time.monotonic() - 5]
            own = [track.latest for track in live if uuid and track.gpu_uuid == uuid]
        allocated_bytes, reserved_bytes = sum(s.allocated_bytes for s in own), sum(s.reserved_bytes for s in own)
        return [describe_cache_now(allocated_bytes, reserved_bytes)] if reserved_bytes else []

    def facts(self) -> RunFacts:
        with self._lock:
            return self._log.facts(time.monotonic(), _read_source)

    def forget_failures(self) -> None:
        with self._lock:
            self._log.forget_failures()

    def _warn_of_leak(self, track: AllocatorTrack) -> None:
        latest, label = track.latest, track.gpu_label
        limit_bytes = None if label in self._warned else self._find_limit_bytes(track.gpu_key, latest.reserved_bytes)
        growth = track.growth_inside_cache(limit_bytes) if limit_bytes else None
        if growth is None or growth.oom_in_s > self._thresholds.leak_horizon_s:
            return
        self._warned.add(label)
        is_critical = growth.oom_in_s <= self._thresholds.leak_critical_s
        climb = Climb(round(growth.bytes_per_s * growth.seen_s), growth.seen_s)
        print_stderr(
            f"leak ({'critical' if is_critical else 'warning'}): the job's allocated memory on GPU {label} "
            f"{describe_climb(climb)}, to {format_bytes(latest.allocated_bytes)}. "
            f"At that rate the GPU is full {when_full(growth.oom_in_s)}.",
            f"nvidia-smi does not show this, because it is inside the {format_bytes(latest.reserved_bytes)} that "
            "PyTorch has reserved.",
            LEAK_ACTION,
        )
        if is_critical:
            self._on_danger()


def _read_source(path: str) -> list[str]:
    """A notebook's cells are only in `linecache`. A script can come from a pipe or a terminal, which would block."""
    if os.path.exists(path) and (not os.path.isfile(path) or os.path.getsize(path) > _MAX_SOURCE_BYTES):
        return []
    return linecache.getlines(path)


def redacted(facts: RunFacts) -> RunFacts:
    """Source lines, names and error messages can hold secrets, as command lines can."""
    return rewrite_job_text(facts, lambda text: redact_command([text]))
