"""Refuse columns that lack something, or that are not what their names say."""

import re
from collections.abc import Iterable

from gpuroom_agent.sources.logs.layout import SIZE_ROLES, Layout, role_of
from gpuroom_agent.sources.logs.sample import (
    NEEDS_INTERVAL,
    NEEDS_TOTAL,
    RECORD_GPUS,
    RECORD_PROCESSES,
    LogOptions,
    cannot_read,
    quoted,
)
from gpuroom_agent.sources.logs.sizes import NAME_THE_UNIT

_BUSY_SHARE = "is the share of time in which memory was read or written"
# An idle GPU shows a few different small values. More than this many, all up to 100, are GiB or percentages.
_MAX_IDLE_VALUES = 4


def require_memory(layout: Layout, options: LogOptions) -> None:
    if layout.memory_role:
        return
    if options.columns:
        raise cannot_read("--columns names no memory.used column. Write - for a column that does not matter.")
    if layout.is_monitor:
        tool = "pmon" if layout.per_process else "dmon"
        raise cannot_read(
            f"It holds no memory use: {tool}'s 'mem' column is the time spent reading and writing.",
            f"Record with `nvidia-smi {tool} -s um -o DT`, which adds the 'fb' column.",
        )
    facts, may_be_renamed = ["It has no memory.used column."], False
    for place, heading in enumerate(layout.headings):
        if re.match("utilization.memory", heading, re.I):
            facts.append(f"{quoted(heading)} {_BUSY_SHARE}, and not an amount.")
        elif heading.lower().startswith("memory.reserved"):
            facts.append(f"{quoted(heading)} is what the driver keeps for itself.")
        elif re.search("mem.*%", heading, re.I):
            facts.append(f"{quoted(heading)} is a percentage, and not an amount.")
        elif role_of(heading) in (None, "reserved") and not layout.is_other_figure(place):
            may_be_renamed = True
    if may_be_renamed:
        facts.append("If the memory in use goes by another name, give all the names with --columns.")
    raise cannot_read(*facts, f"{'Else record' if may_be_renamed else 'Record'} with {RECORD_GPUS}.")


def require_enough(layout: Layout, options: LogOptions) -> None:
    """Raise one error that names all missing flags, so that the user need not find them one by one."""
    roles, missing = layout.places, []
    for role in SIZE_ROLES:
        if len(twins := [heading for heading in layout.headings if role_of(heading) == role]) > 1:
            raise cannot_read(
                f"Both {quoted(twins[0])} and {quoted(twins[1])} name the {role} memory.",
                "Choose one with --columns, and write - for the other.",
            )
    if layout.per_process and "pid" not in roles:
        raise cannot_read(
            f"{quoted(layout.headings[roles['used']])} is the memory of one process, and without a pid column the",
            f"processes cannot be added up. Record with {RECORD_PROCESSES}.",
            "If the column is the whole GPU's memory, call it memory.used in --columns.",
        )
    if layout.per_process and "time" not in roles and not layout.is_monitor:
        raise cannot_read(
            "Its rows are processes, and without times nothing says which of them ran together.",
            f"Record with {RECORD_PROCESSES}.",
        )
    if "time" not in roles and not options.interval_s:
        missing.append(NEEDS_INTERVAL)
    if "total" not in roles and not ("used" in roles and "free" in roles) and not options.total_bytes:
        missing.append(NEEDS_TOTAL)
    if missing:
        raise cannot_read(*missing)


def reconcile_with_header(given: Layout, header: Layout) -> None:
    """--columns may name what the header does not, but it must not turn another known figure into the memory use."""
    for role in SIZE_ROLES:
        if (place := given.places.get(role)) is None:
            continue
        heading = header.headings[place]
        known_role = role_of(heading)
        # Used and total may be exchanged to mend a header, because the readings show which of the two is larger.
        is_other_role = known_role not in (None, role) and {known_role, role} != {"used", "total"}
        # PyTorch's "memory_reserved" is not the driver's reserve, but about what a job holds.
        is_other_role &= known_role != "reserved" or "." in heading
        is_process = header.per_process and "pid" in header.places and not given.per_process and role == "used"
        if is_other_role or is_process or header.is_other_figure(place):
            raise cannot_read(
                f"--columns calls column {place + 1} {quoted(given.headings[place])}, but the log's header says that",
                f"it is {quoted(heading)}{' of one process' if is_process else ''}.",
                "Correct --columns, or leave it out. If the header is wrong, delete the header.",
            )
        if known_role in header.unit_bytes:
            given.unit_bytes.setdefault(role, header.unit_bytes[known_role])


def require_known_unit(layout: Layout, lines: Iterable[str]) -> None:
    """A number with no unit is read as MiB, as `nounits` writes it. Refuse numbers that do not look like that."""
    role = layout.memory_role
    if role is None or role in layout.unit_bytes or (layout.is_monitor and "fb" in layout.headings):
        return
    place, numbers = layout.places[role], set()
    for cells in map(layout.cells, lines):
        if len(cells) != layout.width or not (text := cells[place].strip())[:1].isdecimal():
            continue
        if not re.fullmatch("[0-9]{1,3}(?:[.,][0-9]{1,2}|[.,][0-9]{4,20})?", text):
            return
        numbers.add(float(text.replace(",", ".")))
        if max(numbers) > (100 if all(number.is_integer() for number in numbers) else 300):
            return
    if len(numbers) > _MAX_IDLE_VALUES or not all(number.is_integer() for number in numbers):
        raise cannot_read(
            f"{quoted(layout.headings[place])} has no unit, and its values up to {max(numbers):g} look like GiB or",
            f"percentages. {NAME_THE_UNIT} A percentage cannot be used.",
        )
