"""Join the series of a card into one history for each GPU or MIG instance, whatever their labels did."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from statistics import median_high

from msgspec import Struct

from gpuroom_agent.sources.exporters.metrics import Quantity
from gpuroom_agent.sources.exporters.node_events import HELD_BYTES, MISSING_LABEL_S
from gpuroom_agent.sources.prometheus.batch import Labelled

NO_JOB = ""


class Row(Struct, gc=False):
    """One job's series of one device, in one step."""

    labelled: Labelled
    highs: dict[Quantity, float]
    low_bytes: float = 0.0
    free_bytes: float | None = None

    @property
    def high_bytes(self) -> float:
        return self.highs["used_bytes"]


# By the job's key.
Rows = dict[str, Row]


class DeviceHistory(Struct):
    steps: dict[int, Rows]  # in the order of time
    usable_bytes: int
    share: float = 1.0  # of its card

    def stretches(self) -> Iterator[list[tuple[int, Rows]]]:
        """Its runs of steps with no gap."""
        for _, run in groupby(enumerate(self.steps.items()), lambda item: item[1][0] - item[0]):
            yield [step for _, step in run]


def device_histories(card: Sequence[Labelled], step_s: int) -> list[DeviceHistory]:
    """A device whose size is unknown is left out."""
    by_uuid: dict[str, list[Labelled]] = {}
    for labelled in card:
        by_uuid.setdefault(labelled.identity.device.uuid, []).append(labelled)
    histories = {uuid: found for uuid, own in by_uuid.items() if (found := _history(own, step_s))}
    whole = histories.pop(card[0].identity.card_uuid, None)
    split_bytes: Counter[int] = Counter()
    for instance in histories.values():
        split_bytes.update(dict.fromkeys(instance.steps, instance.usable_bytes))
    for instance in histories.values():
        instance.share = instance.usable_bytes / max(whole.usable_bytes if whole else 0, *split_bytes.values())
    if whole and split_bytes:
        whole.steps = {step: rows for step, rows in whole.steps.items() if step not in split_bytes}
    return [history for history in (whole, *histories.values()) if history and history.steps]


def _history(series: list[Labelled], step_s: int) -> DeviceHistory | None:
    steps: dict[int, Rows] = {}
    for labelled in series:
        key = labelled.job.key if labelled.job else NO_JOB
        for quantity, edge, numbers, values in labelled.columns:
            for step, value in zip(numbers, values, strict=True):
                rows = steps.get(step) or steps.setdefault(step, {})
                row = rows.get(key) or rows.setdefault(key, Row(labelled, {}))
                if edge == "max":
                    row.highs[quantity] = max(value, row.highs.get(quantity, value))
                elif quantity == "used_bytes":
                    row.low_bytes = max(value, row.low_bytes)
                else:
                    row.free_bytes = value if row.free_bytes is None else min(value, row.free_bytes)
    with_memory = (
        (step, {key: row for key, row in steps[step].items() if "used_bytes" in row.highs}) for step in sorted(steps)
    )
    steps = {step: rows for step, rows in with_memory if rows}
    sizes_bytes = [size for rows in steps.values() if (size := _usable_bytes(rows))]
    if not sizes_bytes:
        return None
    _restore_labels(steps, step_s)
    return DeviceHistory(steps, int(median_high(sizes_bytes)))


def _usable_bytes(rows: Rows) -> float | None:
    """The least was free when the most was used."""
    if frees := [row.free_bytes for row in rows.values() if row.free_bytes is not None]:
        return min(frees) + max(row.high_bytes for row in rows.values())
    return max(row.highs.get("total_bytes", 0) for row in rows.values())


def _restore_labels(steps: dict[int, Rows], step_s: int) -> None:
    """If a job's label disappears and returns, the job has gone on, unless the GPU stood empty for some time."""
    last: Rows = {}
    nameless: list[int] = []
    for step, rows in steps.items():
        named = {key: row for key, row in rows.items() if key != NO_JOB}
        if not named:
            nameless.append(step)
            continue
        if nameless and (returned := named.keys() & last.keys()):
            is_held = all(steps[each][NO_JOB].low_bytes >= HELD_BYTES for each in nameless)
            for each in nameless if is_held or len(nameless) * step_s <= MISSING_LABEL_S else ():
                row = steps[each][NO_JOB]
                steps[each] = {key: Row(last[key].labelled, row.highs, row.low_bytes) for key in returned}
        last, nameless = named, []
