"""Measure the memory use of a job and its neighbours just before the job ended, from its recording."""

from msgspec import Struct

from gpuroom_core.tracking.shape import Shape, shape_of
from gpuroom_core.units import MINUTE_S
from gpuroom_core.wire.report import PEAK_WINDOW_S, Curve, Ending, Neighbour, Recording

# A job takes some seconds to print its error and exit, and the agent takes a few more to notice.
FINAL_S = 20.0
# Long enough to load a model and run the first step. In this time, loading cannot be distinguished from a leak.
_STARTING_S = 3 * MINUTE_S


class FinalUsage(Struct):
    usable_bytes: int
    full_bytes: int  # the GPU's peak in the final seconds
    own_bytes: int  # the job's
    others_bytes: int
    own_jump_bytes: int  # above what the job had needed until then
    own_creep_bytes: int  # what a steady rise added
    others_rise_bytes: int
    filling: bool  # the GPU's final peak is higher than its earlier peak in the last minute
    starting: bool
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
    gpu_curve, own_curve = recording.gpu_last_minute, recording.last_minute
    own_bytes = _peak_bytes(own_curve, 0, FINAL_S)
    others_bytes = sum(other.peak_bytes or 0 for other in recording.neighbours) + (recording.unlisted_bytes or 0)
    full_bytes = max(_peak_bytes(gpu_curve, 0, FINAL_S), own_bytes)
    own_jump_bytes = max(0, own_bytes - _usual_peak_bytes(recording, process.age_s))
    shape = shape_of(recording.life, usable_bytes)
    rises = [_rise_bytes(other, process.age_s) for other in recording.neighbours]
    others_rise_bytes = sum(rises)
    if own_curve and (recording.unlisted_bytes or 0) > usable_bytes / 20:
        # Unlisted memory has no curve of its own, so use the GPU's curve minus the job's.
        others_before_bytes = gpu_curve[0][1] - own_curve[0][1] if gpu_curve else others_bytes
        others_rise_bytes = max(others_rise_bytes, others_bytes - max(0, others_before_bytes))
    ranked_neighbours = sorted(
        zip(rises, recording.neighbours, strict=True),
        key=lambda pair: (pair[0] if pair[0] > usable_bytes / 50 else 0, pair[1].peak_bytes or 0),
    )
    return FinalUsage(
        usable_bytes,
        full_bytes,
        own_bytes,
        min(others_bytes, usable_bytes),
        own_jump_bytes,
        _steady_rise_bytes(ending, recording.life, shape),
        others_rise_bytes,
        filling=full_bytes - _peak_bytes(gpu_curve, FINAL_S, PEAK_WINDOW_S) > usable_bytes / 100,
        starting=process.age_s < _STARTING_S,
        shape=shape,
        main_neighbour=ranked_neighbours[-1][1] if ranked_neighbours else None,
    )


def _peak_bytes(curve: Curve, from_ago_s: float, to_ago_s: float) -> int:
    """The peak in the window. If the window has no points, use the last value before it, which still applies."""
    inside = [high for ago_s, _, high in curve if from_ago_s <= ago_s <= to_ago_s]
    before = [high for ago_s, _, high in curve if ago_s > to_ago_s]
    return max(inside or before[-1:], default=0)


def _usual_peak_bytes(recording: Recording, age_s: float) -> int:
    """The job's peak in the later half of its life, before the final seconds."""
    # A bucket of the life curve extends to the next one, so use its end time to exclude the final spike.
    buckets = zip(recording.life, recording.life[1:], strict=False)
    earlier = [high for (_, _, high), (next_ago_s, _, _) in buckets if FINAL_S < next_ago_s < age_s / 2]
    return max([_peak_bytes(recording.last_minute, FINAL_S, PEAK_WINDOW_S), *earlier])


def _steady_rise_bytes(ending: Ending, life: Curve, shape: Shape | None) -> int:
    growth = ending.process.growth
    forecast_bytes = round(growth.bytes_per_s * growth.seen_s) if growth else 0
    if shape != "climb":
        return forecast_bytes
    early_bytes = _peak_bytes(life, life[0][0] * 5 / 6, life[0][0])
    return max(forecast_bytes, _peak_bytes(life, 0, life[0][0] / 6) - early_bytes)


def _rise_bytes(other: Neighbour, job_age_s: float) -> int:
    """The memory that a neighbour added after the job started, as far as the recording shows."""
    peak_bytes = other.peak_bytes or 0
    if other.age_s < min(job_age_s, 5 * MINUTE_S):
        return peak_bytes
    sudden_bytes = 0 if other.before_bytes is None else peak_bytes - other.before_bytes
    steady_bytes = other.growth.bytes_per_s * min(other.growth.seen_s, job_age_s) if other.growth else 0
    return max(0, sudden_bytes, round(steady_bytes))
