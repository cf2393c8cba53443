"""Measure the memory use of a job and its neighbours just before the job ended, from the driver's recording."""

from msgspec import Struct

from gpuroom_core.jobs import is_same_program
from gpuroom_core.tracking.climb import Climb, find_climb
from gpuroom_core.tracking.shape import Shape, shape_of
from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire.report import PEAK_WINDOW_S, Curve, Ending, Neighbour, Recording

# A job takes some seconds to print its error and exit, and the agent takes a few more to notice.
_FINAL_S = 20.0
_SHORTEST_CLIMB_S = 8.0
# A job has settled once it has stayed at one peak for this share of its life, within these limits.
_SETTLED_RATIO, _SETTLED_MIN_S, _SETTLED_MAX_S = 0.6, 5.0, 2 * MINUTE_S


class FinalUsage(Struct):
    final_s: float  # the last seconds, which these figures describe
    usable_bytes: int
    full_bytes: int  # the GPU's peak in those seconds
    own_bytes: int  # the process's
    sibling_bytes: int  # of the job's other processes
    others_bytes: int
    own_jump_bytes: int  # above what the process had needed until then
    climb: Climb | None
    others_rise_bytes: int
    settled: bool  # it had run at a steady peak, so it was no longer starting
    still_growing: bool  # it took more memory just before it ended
    shape: Shape | None
    main_neighbour: Neighbour | None  # the neighbour that rose most, or else the largest

    @property
    def full_ratio(self) -> float:
        return self.full_bytes / self.usable_bytes


def measure_final_usage(ending: Ending) -> FinalUsage | None:
    """Returns None if there is no recording to measure."""
    recording, process, usable_bytes = ending.recording, ending.process, ending.device.usable_bytes
    if recording is None or not usable_bytes or not (recording.gpu_last_minute or recording.last_minute):
        return None
    gpu_curve, own_curve, final_s = recording.gpu_last_minute, recording.last_minute, min(_FINAL_S, process.age_s / 3)
    own_bytes = _peak_bytes(own_curve, 0, final_s)
    present = [other for other in recording.neighbours if (other.left_ago_s or 0) <= _FINAL_S]
    siblings = [other for other in present if is_same_program(process.identity, other.identity)]
    neighbours = [other for other in present if other not in siblings]
    sibling_bytes = _held_together_bytes(siblings)
    others_bytes = _held_together_bytes(neighbours) + (recording.unlisted_bytes or 0)
    # With no curve of the whole GPU, the sum of its processes is the best estimate.
    full_bytes = (
        _peak_bytes(gpu_curve, 0, min(_FINAL_S, process.age_s))
        if gpu_curve
        else own_bytes + sibling_bytes + others_bytes
    )
    usual_bytes = _usual_peak_bytes(recording, process.age_s, final_s)
    shape = shape_of(recording.life, usable_bytes, recording.gaps)
    rises = [_rise_bytes(other, process.age_s) for other in neighbours]
    others_rise_bytes = sum(rises)
    if own_curve and (recording.unlisted_bytes or 0) > usable_bytes / 20:
        # Unlisted memory has no curve of its own, so use the GPU's curve minus the job's.
        before = [point for point in gpu_curve if point[0] <= own_curve[0][0]][:1]
        others_before_bytes = before[0][1] - own_curve[0][1] - sibling_bytes if before else others_bytes
        others_rise_bytes = max(others_rise_bytes, others_bytes - max(0, others_before_bytes))
    ranked_neighbours = sorted(
        zip(rises, neighbours, strict=True),
        key=lambda pair: (pair[0] if pair[0] > usable_bytes / 50 else 0, pair[1].peak_bytes or 0),
    )
    return FinalUsage(
        final_s,
        usable_bytes,
        min(max(full_bytes, own_bytes), usable_bytes),
        own_bytes,
        sibling_bytes,
        min(others_bytes, usable_bytes),
        max(0, own_bytes - usual_bytes),
        _steady_rise(ending, recording, shape),
        min(others_rise_bytes, others_bytes),
        settled=_has_settled(recording, process.age_s, usual_bytes, usable_bytes),
        still_growing=own_bytes - _peak_bytes(own_curve, 5, PEAK_WINDOW_S) > usable_bytes / 100,
        shape=shape,
        main_neighbour=ranked_neighbours[-1][1] if ranked_neighbours else None,
    )


def _held_together_bytes(processes: list[Neighbour]) -> int:
    """Of those that have left, only the largest counts, because they may have run one after another."""
    left = [other.peak_bytes or 0 for other in processes if (other.left_ago_s or 0) > 2]
    return sum(other.peak_bytes or 0 for other in processes) - sum(left) + max(left, default=0)


def _peak_bytes(curve: Curve, from_ago_s: float, to_ago_s: float) -> int:
    """The peak in the window. If the window has no points, use the last value before it, which still applies."""
    inside = [high for ago_s, _, high in curve if from_ago_s <= ago_s <= to_ago_s]
    before = [high for ago_s, _, high in curve if ago_s > to_ago_s]
    return max(inside or before[-1:], default=0)


def _usual_peak_bytes(recording: Recording, age_s: float, final_s: float) -> int:
    """The job's peak in the later half of its life, before the final seconds."""
    # A bucket of the life curve extends to the next one, so use its end time to exclude the final spike.
    buckets = zip(recording.life, recording.life[1:], strict=False)
    earlier = [high for (_, _, high), (next_ago_s, _, _) in buckets if final_s < next_ago_s < age_s / 2]
    return max([_peak_bytes(recording.last_minute, final_s, PEAK_WINDOW_S), *earlier])


def _has_settled(recording: Recording, age_s: float, usual_bytes: int, usable_bytes: int) -> bool:
    tolerance_bytes = usable_bytes / 25
    # A process that holds little more than its context is still preparing its data.
    if usual_bytes < tolerance_bytes:
        return False
    reached_ago_s = next((ago_s for ago_s, _, high in recording.life if high >= usual_bytes - tolerance_bytes), 0)
    left_ago_s = next((ago_s for ago_s, _, high in recording.last_minute if high > usual_bytes + tolerance_bytes), 0)
    # The recording of a job that started before the agent lacks its first part.
    unrecorded_s = age_s - recording.life[0][0] if recording.life else 0
    needed_s = min(_SETTLED_MAX_S, max(_SETTLED_MIN_S, _SETTLED_RATIO * age_s))
    return reached_ago_s - left_ago_s + unrecorded_s >= needed_s or age_s > 5 * _SETTLED_MAX_S


def _steady_rise(ending: Ending, recording: Recording, shape: Shape | None) -> Climb | None:
    life, growth = recording.life, ending.process.growth
    # In a long job, a rise of some seconds is a burst.
    shortest_s = min(PEAK_WINDOW_S * 0.8, max(_SHORTEST_CLIMB_S, ending.process.age_s / 3))
    found = [find_climb([life, recording.last_minute], shortest_s)]
    if growth:
        found.append(Climb(round(growth.bytes_per_s * growth.seen_s), growth.seen_s))
    if shape == "climb" and life[0][0] >= _SHORTEST_CLIMB_S:
        span_s = life[0][0]
        found.append(
            Climb(_peak_bytes(life, 0, span_s / 6) - _peak_bytes(life, span_s * 5 / 6, span_s), span_s * 5 / 6)
        )
    return max(filter(None, found), key=lambda climb: climb.rise_bytes, default=None)


def _rise_bytes(other: Neighbour, job_age_s: float) -> int:
    """The memory that a neighbour added after the job started, as far as the recording shows."""
    peak_bytes = other.peak_bytes or 0
    if other.age_s < min(job_age_s, 5 * MINUTE_S):
        return peak_bytes
    sudden_bytes = 0 if other.before_bytes is None else peak_bytes - other.before_bytes
    steady_bytes = other.growth.bytes_per_s * min(other.growth.seen_s, job_age_s) if other.growth else 0
    return max(0, sudden_bytes, round(steady_bytes))
