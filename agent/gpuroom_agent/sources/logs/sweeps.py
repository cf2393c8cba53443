"""Number the GPUs in a log that does not name them.

At each interval, `nvidia-smi` prints one row for each GPU in order. Such a group of rows is called a sweep.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, pairwise

from gpuroom_agent.sources.logs.sample import ParseNotes, Sample, cannot_read
from gpuroom_core.wire.report import MAX_GPUS

_DETECTION_ROWS = 4 * MAX_GPUS
# The rows of one sweep are milliseconds apart, or some tenths of a second on a busy driver.
_MAX_ROW_GAP_S = 0.5
_MAX_BUFFERED_SWEEPS = 4
_INCOMPLETE_SWEEPS_NOTE = "Sweeps that lack a row were left out, since nothing says which GPU is missing."
_NEEDS_GPU_COUNT = (
    "It does not say which GPU a row is about, and its times do not show it: pass the number, such as --gpus 4."
)


def number_gpus(samples: Iterator[Sample], gpu_count: int | None, notes: ParseNotes) -> Iterator[Sample]:
    pause_s = None
    if gpu_count is None:
        head = list(islice(samples, _DETECTION_ROWS))
        gpu_count, pause_s = _detect_sweeps([sample.at for sample in head], notes)
        samples = chain(head, samples)
    # A slow driver can pause within a sweep, so buffer the rows until a pause comes after a whole number of sweeps.
    buffered: list[Sample] = []
    first_pause = 0
    for sample in samples:
        paused = pause_s is None or (bool(buffered) and abs(sample.at - buffered[-1].at) > pause_s)
        if (paused and len(buffered) % gpu_count == 0) or (not first_pause and len(buffered) == gpu_count):
            yield from _numbered(buffered, gpu_count)
            buffered, first_pause = [], 0
        elif paused and first_pause and (len(buffered) - first_pause) % gpu_count == 0:
            notes.note(_INCOMPLETE_SWEEPS_NOTE)
            yield from _numbered(buffered[first_pause:], gpu_count)
            buffered, first_pause = [], 0
        elif paused and (not first_pause or len(buffered) > _MAX_BUFFERED_SWEEPS * gpu_count):
            if first_pause:
                notes.note(_INCOMPLETE_SWEEPS_NOTE)
                buffered = []
            first_pause = len(buffered)
        elif len(buffered) > _DETECTION_ROWS + _MAX_BUFFERED_SWEEPS * gpu_count:
            raise cannot_read(_NEEDS_GPU_COUNT)
        buffered.append(sample)
    yield from _numbered(buffered, gpu_count)


def _numbered(samples: list[Sample], gpu_count: int) -> list[Sample]:
    for row, sample in enumerate(samples):
        sample.gpu = str(row % gpu_count)
    return samples


def _detect_sweeps(times: list[float], notes: ParseNotes) -> tuple[int, float | None]:
    """The number of rows in a sweep, and the length of a pause that certainly ends a sweep."""
    if not any(times):
        notes.note("The rows do not name their GPU, and are read as one GPU's. If several take turns, pass --gpus.")
        return 1, None
    gaps = [abs(later - earlier) for earlier, later in pairwise(times)]
    ranked = sorted(gaps)
    # The sampling interval is the typical large gap between rows. Ignore up to two outages in the log.
    usual = ranked[: len(ranked) - min(2, len(ranked) // 16)]
    interval_s = next((gap for gap in usual if gap >= usual[-1] / 4), 0.0)
    pause_s = min(interval_s / 2, _MAX_ROW_GAP_S)
    if sum(gap > pause_s for gap in gaps) >= 0.8 * len(gaps):
        return 1, None
    ends = [row for row, gap in enumerate(gaps, 1) if gap > pause_s]
    sizes = Counter(later - earlier for earlier, later in pairwise([0, *ends]))
    # Times cut to whole seconds make one GPU that is sampled fast look like several.
    rounded = all(at == int(at) for at in times) and (interval_s <= 1 or all(at % 60 == 0 for at in times))
    if not sizes or rounded or sizes.most_common(1)[0][1] < 0.8 * len(ends):
        raise cannot_read(_NEEDS_GPU_COUNT)
    gpu_count = sizes.most_common(1)[0][0]
    notes.note(f"The rows do not name their GPU. They come {gpu_count} at a time, and are numbered in that order.")
    return gpu_count, max(pause_s, interval_s / 2)
