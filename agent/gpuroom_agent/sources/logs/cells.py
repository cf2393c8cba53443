"""Turn the cells of rows into samples. It works on whole columns, because a loop over rows is several times slower."""

import copy
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import repeat
from typing import TypeVar, cast

from gpuroom_agent.sources.logs.column_checks import require_enough
from gpuroom_agent.sources.logs.layout import SIZE_ROLES, Layout
from gpuroom_agent.sources.logs.sample import (
    NEEDS_TOTAL,
    NO_READING,
    LogOptions,
    ParseNotes,
    Sample,
    cannot_read,
    logged_process,
    quoted,
)
from gpuroom_agent.sources.logs.times import RESAVE_TIMES, TimeReader
from gpuroom_core.units import format_bytes
from gpuroom_core.wire.report import MAX_GPUS

_LOST_SECONDS = "Its times have no seconds, as after a spreadsheet, so several samples share one."
# The driver keeps up to a few percent of a GPU for itself, and more of a small virtual GPU.
_MAX_RESERVED_RATIO = 0.25

Columns = Sequence[Sequence[str]]
_Value = TypeVar("_Value")


class CellReader:
    def __init__(self, layout: Layout, options: LogOptions, times: TimeReader, notes: ParseNotes) -> None:
        require_enough(layout, options)
        self.layout, self.times, self._total_bytes, self._notes = layout, times, options.total_bytes, notes
        # If nothing else distinguishes the GPUs or the moments, the times are needed, even if --interval replaces them.
        knows_gpus = layout.gpu_place is not None or options.gpu_count
        needs_times = not options.interval_s or layout.per_process or not knows_gpus
        self.reads_times = needs_times and "time" in layout.places
        self._sizes = {role: layout.sizes(role) for role in SIZE_ROLES if role in layout.places}
        self._has_had_total = False
        self._last_at: dict[str, float] = {}  # by GPU, for times that have no seconds

    def read(self, numbers: Sequence[int], columns: Columns) -> list[Sample]:
        """If any row holds no sample, this raises ValueError or GpuroomError, and has had no effect."""
        places = self.layout.places
        times, last_at = copy.copy(self.times), dict(self._last_at)
        gpus = self._gpus(columns)
        ats = self._times_s(columns, gpus, times, last_at) if self.reads_times else repeat(0.0)
        used, totals, reserved = self._memory(columns)
        id_place = places.get("id", places.get("host"))
        names = columns[places["name"]] if "name" in places else repeat(None)
        ids = repeat(None) if id_place is None else columns[id_place]
        samples = list(map(Sample, numbers, ats, gpus, used, totals, reserved, names, ids))
        if self.layout.per_process:
            for sample, cells in zip(samples, zip(*columns, strict=True), strict=True):
                self._add_process(sample, cells)
        if None in used:
            if not all("".join(cells).strip() for cells in zip(*columns, strict=True)):
                raise ValueError("it is empty")
            for sample in samples:
                if sample.used_bytes is None:
                    self._notes.skip(sample.line, NO_READING)
        self._has_had_total |= any(totals)
        self.times, self._last_at, self._notes.has_dates = times, last_at, times.has_dates
        return samples

    def _gpus(self, columns: Columns) -> list[str]:
        place, host = self.layout.gpu_place, self.layout.places.get("host")
        if place is None:
            return [""] * len(columns[0])
        gpus = _converted(columns[place], _gpu_label)
        return gpus if host is None else list(map("{}/{}".format, map(str.strip, columns[host]), gpus))

    def _times_s(self, columns: Columns, gpus: list[str], times: TimeReader, last_at: dict[str, float]) -> list[float]:
        places = self.layout.places
        cells = columns[places["time"]]
        if "date" in places:
            cells = list(map("{} {}".format, columns[places["date"]], map(str.strip, cells)))
        if (ats := times.iso_seconds(cells)) is not None:
            return ats
        ats = []
        for cell, gpu in zip(cells, gpus, strict=True):
            ats.append(at := times.seconds(cell))
            if times.repeats_minute:
                if self.layout.per_process or (gpu and last_at.get(gpu) == at):
                    raise cannot_read(_LOST_SECONDS, RESAVE_TIMES)
                last_at[gpu] = at
        return ats

    def _memory(self, columns: Columns) -> tuple[Sequence[int | None], Sequence[int], Sequence[int]]:
        """Used, total and reserved bytes."""
        unknown: list[int | None] = [None] * len(columns[0])
        used, free, totals, reserved = (
            _converted(columns[self.layout.places[role]], self._sizes[role].__getitem__)
            if role in self._sizes
            else unknown
            for role in SIZE_ROLES
        )
        totals = [self._total_bytes] * len(unknown) if self._total_bytes else totals
        if free is unknown and reserved is unknown and all(totals):
            return used, cast("list[int]", totals), [0] * len(unknown)
        used_bytes, total_bytes, reserved_bytes = zip(*map(self._complete, used, free, totals, reserved), strict=True)
        return used_bytes, total_bytes, reserved_bytes

    def _complete(
        self, used_bytes: int | None, free_bytes: int | None, total_bytes: int | None, reserved_bytes: int | None
    ) -> tuple[int | None, int, int]:
        """Work out the figures that the row lacks from those that it has."""
        reserved_bytes = reserved_bytes or 0
        if free_bytes is not None and total_bytes:
            rest_bytes = total_bytes - free_bytes - (reserved_bytes if used_bytes is None else used_bytes)
            too_much = rest_bytes < -total_bytes / 100 and (used_bytes is None or not self._total_bytes)
            if too_much or (used_bytes is not None and rest_bytes > total_bytes * _MAX_RESERVED_RATIO):
                used = "" if used_bytes is None else f"{format_bytes(used_bytes)} used and "
                raise cannot_read(
                    f"{used}{format_bytes(free_bytes)} free cannot belong to a total of {format_bytes(total_bytes)}.",
                    "Check --total." if self._total_bytes else "Give the right order of the columns with --columns.",
                )
            if used_bytes is None:
                used_bytes = max(0, rest_bytes)
            else:
                reserved_bytes = max(0, rest_bytes)
        elif free_bytes is not None and used_bytes is not None:
            total_bytes = used_bytes + free_bytes + reserved_bytes
        if used_bytes is not None and not total_bytes:
            raise ValueError("it has no total") if self._has_had_total else cannot_read(NEEDS_TOTAL)
        return used_bytes, total_bytes or 0, reserved_bytes

    def _add_process(self, sample: Sample, cells: Sequence[str]) -> None:
        places = self.layout.places
        pid, path, kind = (cells[places[role]].strip() if role in places else "" for role in ("pid", "command", "type"))
        if pid == "-" and not sample.used_bytes:  # pmon's row for a GPU that has no process
            sample.used_bytes, sample.processes = 0, []
        elif whole := re.fullmatch("([0-9]{1,9})(?:[.,]0+)?", pid):
            sample.processes = [logged_process(whole[1], path, kind, sample.used_bytes)]
        else:
            raise ValueError(f"{quoted(pid)} is not a PID")


def _converted(cells: Sequence[str], convert: Callable[[str], _Value]) -> list[_Value]:
    """Often a column has one value throughout, such as the total."""
    if cells[0] == cells[-1] and cells.count(cells[0]) == len(cells):
        return [convert(cells[0])] * len(cells)
    return list(map(convert, cells))


@lru_cache(maxsize=2 * MAX_GPUS)
def _gpu_label(cell: str) -> str:
    """Accept an index such as "1.0", which a spreadsheet may write."""
    cell = cell.strip()
    if index := re.fullmatch(r"([0-9]{1,6})(?:[.,]0+)?", cell):
        return index[1]
    is_measurement = re.fullmatch(r"[0-9]+[.,][0-9]+|[0-9.,]+ ?(?:%|[KMG]i?B|W|MHz|°?C)", cell, re.I)
    if is_measurement or not re.search("[0-9]", cell) or len(cell) > 100:
        raise ValueError(f"{quoted(cell)} names no GPU. If that column is not the GPU, write - for it in --columns")
    return cell
