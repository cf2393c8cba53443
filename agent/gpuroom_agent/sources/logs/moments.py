"""Add up the rows of processes into one sample for each GPU and moment."""

from collections.abc import Iterable, Iterator

from msgspec import Struct, structs

from gpuroom_agent.sources.logs.sample import (
    RECORD_GPUS,
    RECORD_PROCESSES,
    TOO_MANY_GPUS,
    ParseNotes,
    Sample,
    cannot_read,
)
from gpuroom_core.wire.report import MAX_GPUS, MAX_PROCESSES_PER_GPU

# The rows of one moment are milliseconds apart. pmon's times are whole seconds, so one may begin within a moment.
_SAME_MOMENT_S, _CLOCK_TICK_S = 0.5, 1.0
_MAX_ROWS = 16 * MAX_PROCESSES_PER_GPU
_SUM_NOTE = (
    "The log lists processes, so a GPU's use is their sum. Memory that it does not list, such as the driver's own, "
    "is not counted."
)
_HANDOVER_NOTE = (
    "The log has no times, so it does not show whether a process began just before or just after another one ended. "
    "They were not added up. Record with `-o DT` to be sure."
)


class _Moment(Struct):
    rows: dict[str, Sample] = {}  # by PID, which is empty in the row of a GPU that has no process
    earlier_pids: frozenset[str] = frozenset()  # of the moment before
    is_damaged: bool = False


def add_up_processes(
    rows: Iterable[Sample], notes: ParseNotes, *, has_times: bool, knows_gpus: bool
) -> Iterator[Sample]:
    """A row with no process list stands for a line that could not be read. The sums next to it are unknown."""
    notes.note(_SUM_NOTE)
    is_empty, has_sum = True, False
    for sample in _sums(rows, notes, has_times=has_times, knows_gpus=knows_gpus):
        is_empty, has_sum = False, has_sum or sample.used_bytes is not None
        yield sample
    if not (has_sum or is_empty):
        raise cannot_read(
            "At every moment, the memory of some process is unknown, so the processes cannot be added up.",
            f"Record the whole GPU instead, with {RECORD_GPUS}.",
        )


def _sums(rows: Iterable[Sample], notes: ParseNotes, *, has_times: bool, knows_gpus: bool) -> Iterator[Sample]:
    moments: dict[str, _Moment] = {}
    last_gpu, after_damage = "", False
    for row in rows:
        if row.processes is None:
            if last_gpu in moments:
                moments[last_gpu].is_damaged = True
            after_damage = True
            continue
        row.gpu = row.gpu or "0"
        pid, moment = row.processes[0].key if row.processes else "", moments.get(row.gpu)
        if moment is None:
            if len(moments) == MAX_GPUS:
                raise cannot_read(TOO_MANY_GPUS)
            moment = moments[row.gpu] = _Moment()
        elif not _belongs(row, pid, moment, has_times=has_times) or (not has_times and row.gpu != last_gpu):
            if not has_times and row.gpu == last_gpu and (older := _split_handover(moment, pid)):
                notes.note(_HANDOVER_NOTE)
                yield _added_up(older)
            yield _added_up(moment)
            moment = moments[row.gpu] = _Moment(earlier_pids=frozenset(moment.rows))
        elif not knows_gpus:
            raise cannot_read(
                "It lists several processes at a time, but not their GPUs, so they cannot be added up.",
                f"If they all ran on one GPU, pass --gpus 1. Else record with {RECORD_PROCESSES}.",
            )
        moment.rows[pid] = row
        moment.is_damaged |= after_damage
        last_gpu, after_damage = row.gpu, False
    yield from map(_added_up, moments.values())


def _belongs(row: Sample, pid: str, moment: _Moment, *, has_times: bool) -> bool:
    if not pid or pid in moment.rows or "" in moment.rows or len(moment.rows) >= _MAX_ROWS:
        return False
    gap_s = abs(row.at - next(iter(moment.rows.values())).at)
    return not has_times or gap_s <= _SAME_MOMENT_S or (gap_s <= _CLOCK_TICK_S and pid in moment.earlier_pids)


def _split_handover(moment: _Moment, repeated_pid: str) -> _Moment | None:
    """The rows A, B, B may be B starting beside A, or after it. Take out the rows before B, to invent no peak."""
    pids = list(moment.rows)
    if repeated_pid not in pids[1:] or repeated_pid in moment.earlier_pids:
        return None
    return _Moment(
        {pid: moment.rows.pop(pid) for pid in pids[: pids.index(repeated_pid)]}, is_damaged=moment.is_damaged
    )


def _added_up(moment: _Moment) -> Sample:
    rows = list(moment.rows.values())
    sizes = [row.used_bytes for row in rows if row.used_bytes is not None]
    return structs.replace(
        rows[0],
        used_bytes=sum(sizes) if len(sizes) == len(rows) and not moment.is_damaged else None,
        processes=[process for row in rows for process in row.processes or ()],
    )
