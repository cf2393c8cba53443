"""Collect the probe's records from all processes of a job, and find the failure that ended the job."""

from collections.abc import Mapping

from msgspec import Struct, field, structs

from gpuroom_core.postmortem.failure_log import read_exception
from gpuroom_core.postmortem.growth_line import GrowthFinder, ReadSource
from gpuroom_core.postmortem.oom_figures import CONTEXT_BYTES
from gpuroom_core.tracking.allocator import AllocatorTrack
from gpuroom_core.units import MAX_BYTES, MINUTE_S
from gpuroom_core.wire.failure import Failure
from gpuroom_core.wire.probe import (
    AllocatorSample,
    ErrorRecord,
    MemoryRecord,
    OomRecord,
    ProbeRecord,
    ProblemRecord,
    SnapshotRecord,
)
from gpuroom_core.wire.report import MAX_TEXT_CHARS
from gpuroom_core.wire.run_facts import MAX_HOLDERS, MAX_NOTES, AllocatorRecording, Oom, RunFacts

# A process has survived an OOM once it has made this many more allocations. Cleaning up makes fewer, and a step more.
_SURVIVED_ALLOCATIONS = 12
# An error that no process died of explains the end of a job only if the job ended this soon after it.
_RECENT_S = MINUTE_S
_MAX_PROCESSES = 512


class _SeenOom(Struct):
    record: OomRecord
    figures: Oom
    recording: AllocatorRecording


class _Process(Struct):
    rank: int | None = None
    tracks: dict[int, AllocatorTrack] = field(default_factory=dict)
    oom: _SeenOom | None = None  # the latest
    oom_count: int = 0
    longest_run: int = 0  # of allocations without an OOM
    error: ErrorRecord | None = None


class _Incident(Struct):
    at: float
    process: _Process
    failure: Failure
    uncaught: bool
    oom: _SeenOom | None = None


class ProbeLog:
    def __init__(self, given: Mapping[str, tuple[str, str | None]]) -> None:
        """`given` has the node's label and the UUID for each entry of the job's CUDA_VISIBLE_DEVICES."""
        self._given = given
        self._processes: dict[int, _Process] = {}
        self._problems: list[str] = []
        self._snapshots: list[str] = []

    def add(self, record: ProbeRecord) -> AllocatorTrack | None:
        """Returns the track that has new samples, if there is one."""
        # A job can start thousands of processes. Those that have been silent for longest are forgotten.
        process = self._processes[record.pid] = self._processes.pop(record.pid, _Process())
        if len(self._processes) > _MAX_PROCESSES:
            del self._processes[next(iter(self._processes))]
        process.rank = record.rank
        match record:
            case MemoryRecord():
                for sample in record.samples:
                    self._track(process, record, sample).observe(sample)
                return process.tracks.get(record.gpu)
            case OomRecord():
                self._add_oom(process, record)
            case ErrorRecord():
                process.error = record
            case ProblemRecord():
                self.add_problem(f"{record.step} ({record.error})")
            case SnapshotRecord():
                self._snapshots = [*dict.fromkeys([*self._snapshots, record.path[-MAX_TEXT_CHARS:]])][:MAX_NOTES]
        return None

    def add_problem(self, text: str) -> None:
        self._problems = [*dict.fromkeys([*self._problems, text])][:MAX_NOTES]

    def tracks(self) -> list[AllocatorTrack]:
        return [track for process in self._processes.values() for track in process.tracks.values()]

    def forget_failures(self) -> None:
        """For a notebook, whose process goes on after an error."""
        for process in self._processes.values():
            process.oom, process.oom_count, process.error = None, 0, None

    def facts(self, ended_at: float, read_source: ReadSource) -> RunFacts:
        facts = RunFacts(probe_problems=self._problems, snapshots=self._snapshots)
        facts.caught_ooms = min(sum(process.oom_count for process in self._processes.values()), 2**30)
        incident = self._first_incident(ended_at)
        tracks = list(incident.process.tracks.values()) if incident else []
        if largest := max(tracks or self.tracks(), key=lambda track: track.peak_bytes, default=None):
            facts.allocator = largest.recording()
        if incident is None:
            caught = [process.oom.record for process in self._processes.values() if process.oom]
            facts.last_caught_oom = _failure_of(max(caught, key=lambda record: record.at)) if caught else None
            return facts
        facts.failure, facts.uncaught = incident.failure, incident.uncaught
        if seen := incident.oom:
            finder = GrowthFinder(read_source, seen.record.location)
            holders = [finder.describe(each) for each in seen.record.holders or ()]
            facts.oom = structs.replace(seen.figures, holders=holders[:MAX_HOLDERS])
            facts.allocator = seen.recording
            facts.caught_ooms = incident.process.oom_count - 1
        lines = [incident.failure.location, *(holder.grows_at for holder in (facts.oom.holders if facts.oom else ()))]
        for line in filter(None, lines):
            line.text = line.text or "".join(read_source(line.file)[line.line - 1 : line.line]).strip()[:200] or None
        return facts

    def _track(self, process: _Process, record: MemoryRecord | OomRecord, sample: AllocatorSample) -> AllocatorTrack:
        if record.gpu not in process.tracks:
            label, uuid = self._given.get(record.visible_as, (record.visible_as, None))
            process.tracks[record.gpu] = AllocatorTrack(record.pid, label, uuid, sample)
        return process.tracks[record.gpu]

    def _add_oom(self, process: _Process, record: OomRecord) -> None:
        sample, last = record.sample, process.oom
        track = self._track(process, record, sample)
        track.observe(sample)
        if record.holders is None and last and last.record.location == record.location:
            record.holders = last.record.holders
        process.longest_run = max(
            process.longest_run, sample.allocations - (last.record.sample.allocations if last else 0)
        )
        earlier = track.sample_at(sample.at - 1)
        siblings = [each for each in self.tracks() if each.gpu_key == track.gpu_key and each.pid != track.pid]
        figures = Oom(
            sample.allocated_bytes,
            sample.reserved_bytes,
            earlier_peak_bytes=earlier.peak_bytes if earlier else None,
            turnover=round(process.longest_run / max(1, sample.live_allocations), 1),
            phase=record.phase,
            sibling_bytes=sum(each.latest.reserved_bytes for each in siblings if each.latest.at > sample.at - 2),
        )
        process.oom, process.oom_count = _SeenOom(record, figures, track.recording()), process.oom_count + 1

    def _first_incident(self, ended_at: float) -> _Incident | None:
        """When one rank fails, the others fail because of it. So the first failure is the cause."""
        incidents = [each for process in self._processes.values() if (each := _incident_of(process, ended_at))]
        current = [each for each in incidents if not self._job_went_on(each)]
        first = min(current, key=_root_cause_first, default=None)
        if first and first.failure.kind == "other_error":
            # A rank that was killed leaves no record, but its launcher's error names it.
            return next((each for each in current if each.failure.kind in ("killed", "host_ram")), first)
        return first

    def _job_went_on(self, incident: _Incident) -> bool:
        """Whether a new attempt has started on the GPU since then, or a parent has worked on until its own error."""
        return any(
            track.since > incident.at + 1 or (other.error is not None and track.allocated_at > incident.at + 3)
            for other in self._processes.values()
            if other is not incident.process and other.rank == incident.process.rank
            for track in other.tracks.values()
        )


def _root_cause_first(incident: _Incident) -> tuple[bool, bool, float]:
    return incident.failure.is_secondary, not (incident.uncaught or incident.oom), incident.at


def _incident_of(process: _Process, ended_at: float) -> _Incident | None:
    seen, error = process.oom, process.error
    survived = seen is None or _has_survived(process, seen.record)
    if error and (error.uncaught or (survived and ended_at - error.at < _RECENT_S)):
        chain = [_read_error(error, index) for index in range(len(error.chain))]
        # An error that is raised while an OOM is handled follows from that OOM, unless the job has worked since.
        causes = chain[:1] if seen and survived else chain
        failure = next((each for each in causes if each.kind != "other_error"), chain[0])
        if seen and _is_allocator_error(failure, survived=survived):
            merged = structs.replace(_failure_of(seen.record), quote=failure.quote, engine=failure.engine)
            if failure.others_bytes is not None:  # PyTorch's message has the driver's own figure for the process.
                merged.own_bytes, merged.others_bytes = failure.own_bytes, failure.others_bytes
            merged.kind = "no_batch_size" if failure.kind == "no_batch_size" else merged.kind
            return _Incident(seen.record.at, process, merged, error.uncaught, seen)
        # Someone who stops a job that hangs after an OOM wants to know about the OOM.
        if failure.kind != "stopped" or survived:
            return _Incident(error.at, process, failure, error.uncaught)
    if seen and not survived:
        return _Incident(seen.record.at, process, _failure_of(seen.record), False, seen)
    return None


def _has_survived(process: _Process, oom: OomRecord) -> bool:
    return process.tracks[oom.gpu].latest.allocations - oom.sample.allocations >= _SURVIVED_ALLOCATIONS


def _is_allocator_error(failure: Failure, *, survived: bool) -> bool:
    """A `finally` block can allocate after the OOM, so the allocator's own error counts in any case."""
    from_allocator = failure.kind == "gpu_oom" and failure.source == "PyTorch" and failure.requested_bytes is not None
    return from_allocator or (failure.kind in ("gpu_oom", "no_batch_size") and not survived)


def _read_error(record: ErrorRecord, index: int) -> Failure:
    error = record.chain[index]
    failure = read_exception(error.type, error.message)
    # The message can hold the traceback of a worker, which is closer to the cause.
    failure.location = failure.location or error.location
    failure.rank = record.rank if failure.rank is None else failure.rank
    return failure


def _failure_of(record: OomRecord) -> Failure:
    sample = record.sample
    rest_bytes = max(0, record.total_bytes - record.free_bytes - sample.reserved_bytes)
    others_bytes = max(0, rest_bytes - CONTEXT_BYTES)
    return Failure(
        "gpu_oom",
        "PyTorch",
        "",
        gpu=record.gpu,
        requested_bytes=min(record.requested_bytes, MAX_BYTES),
        total_bytes=record.total_bytes,
        free_bytes=record.free_bytes,
        own_bytes=sample.reserved_bytes + rest_bytes - others_bytes,
        others_bytes=others_bytes,
        unallocated_bytes=max(0, sample.reserved_bytes - sample.allocated_bytes),
        limit_bytes=record.limit_bytes if record.limit_bytes < record.total_bytes else None,
        location=record.location,
        rank=record.rank,
        has_expandable_segments=not record.torch_version.startswith(("1.", "2.0.")),
    )
