"""Notice a column that is called the GPU's index but is something else, such as a row number or a percentage."""

from collections.abc import Iterator
from itertools import chain, islice, pairwise

from gpuroom_agent.sources.logs.sample import Sample, cannot_read, quoted
from gpuroom_core.wire.report import MAX_GPUS

_CHECKED_ROWS = 4 * MAX_GPUS
_USUAL_MAX_GPUS = 16
_SAME_SWEEP_S = 0.5


def check_indices(samples: Iterator[Sample], heading: str) -> Iterator[Sample]:
    head = list(islice(samples, _CHECKED_ROWS))
    if head and all(sample.gpu.isdecimal() for sample in head) and (fact := _oddity(head)):
        raise cannot_read(
            f"The column {quoted(heading)} does not look like a GPU's index: {fact}.",
            "Name all columns with --columns, and write - for this one.",
        )
    return chain(head, samples)


def _oddity(samples: list[Sample]) -> str | None:
    indices, times = [int(sample.gpu) for sample in samples], [sample.at for sample in samples]
    count, span_s = len(set(indices)), max(times) - min(times)
    is_one_sweep = any(times) and span_s < _SAME_SWEEP_S
    if count == len(indices) and not is_one_sweep and (count > _USUAL_MAX_GPUS or (count > 2 and span_s >= count - 1)):
        return "every row has another value, as with row numbers"
    if max(indices) >= 2 * _USUAL_MAX_GPUS and count <= max(indices):
        return f"it has values such as {max(indices)}"
    # The GPUs of a node are read at the same moment, or at least in turn.
    by_time = sorted(zip(times, indices, strict=True))
    changes_s = [later[0] - earlier[0] for earlier, later in pairwise(by_time) if earlier[1] != later[1]]
    in_turn = sum(a == b for a, b in zip(indices, indices[count:], strict=False)) >= 0.7 * (len(indices) - count)
    if (
        count > 2
        and min(changes_s) > _SAME_SWEEP_S
        and not in_turn
        and len(changes_s) > min(2 * count, _USUAL_MAX_GPUS)
    ):
        return f"it moves among {count} values, and never has two of them at one time"
    return None
