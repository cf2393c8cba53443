"""Which column of a log holds what, and how to read the sizes in it."""

import csv
import re
import unicodedata
from collections.abc import Sequence

from msgspec import Struct

from gpuroom_agent.sources.logs.sample import NEEDS_INTERVAL, NEEDS_TOTAL, LogOptions, cannot_read, quoted
from gpuroom_core.units import GIB, KIB, MAX_BYTES, MIB

# None means any run of whitespace, as in dmon.
SEPARATORS = (",", ";", "\t", "|", None)
_ROLES = {
    name: role
    for role, names in {
        "time": "timestamp time datetime",
        "date": "date",
        "host": "hostname host node",
        "index": "index gpu idx gpuindex gpuid",
        "id": "uuid gpuuuid pcibusid gpubusid serial gpuserial",
        "name": "name gpuname",
        "used": "memoryused memused fb",
        "free": "memoryfree memfree",
        "total": "memorytotal memtotal",
        "reserved": "memoryreserved",
    }.items()
    for name in names.split()
}
_UNITS = {"b": 1, "bytes": 1, "kib": KIB, "kb": KIB, "mib": MIB, "mb": MIB, "gib": GIB, "gb": GIB}
_HEADING = re.compile(r"(.*?)(bytes|[kmg]i?b)?")
_PLAIN_MIB = re.compile(r" ?([0-9]{1,7}) MiB\n?")
_SIZE = re.compile(r"([0-9][0-9.,]{0,24}(?:e\+?[0-9]{1,2})?)([a-z]*)")
_NO_READING = re.compile(r"|-|\[.*\]|#?n/?a|nan|null|none|err!")


class Layout(Struct):
    separator: str | None
    width: int
    places: dict[str, int]
    unit_bytes: dict[str, int]

    @property
    def has_memory(self) -> bool:
        return "used" in self.places or "free" in self.places

    def size_bytes(self, cell: str, role: str) -> int | None:
        """Returns None if the driver gave no reading. Raises ValueError if the cell is not a size."""
        if plain := _PLAIN_MIB.fullmatch(cell):
            return int(plain[1]) * MIB
        text = re.sub(r"[\s'’]", "", unicodedata.normalize("NFKC", cell).lower())
        if _NO_READING.fullmatch(text):
            return None
        size = _SIZE.fullmatch(text)
        if size is None or (size[2] and size[2] not in _UNITS):
            raise ValueError(f"{quoted(cell)} is not an amount of memory")
        digits, unit_bytes = size[1], _UNITS[size[2]] if size[2] else self.unit_bytes[role]
        decimal, group = ",." if self.separator == ";" else ".,"
        if unit_bytes <= MIB and re.fullmatch(rf"[1-9][0-9]{{0,2}}[{decimal}][0-9]{{3}}", digits):
            raise cannot_read(
                f"In {quoted(cell)} the '{decimal}' may mark thousands or decimals. Save the log with plain numbers."
            )
        if unit_bytes <= MIB and re.fullmatch(rf"[0-9]{{1,3}}(?:[{group}][0-9]{{3}})+(?:[{decimal}][0-9]*)?", digits):
            digits = digits.replace(group, "")
        if (
            len(re.findall("[.,]", digits)) > 1
            or (size_bytes := float(digits.replace(",", ".")) * unit_bytes) > MAX_BYTES
        ):
            raise ValueError(f"{quoted(cell)} is not an amount of memory")
        return round(size_bytes)


def split_row(line: str, separator: str | None) -> list[str]:
    if separator is None or '"' not in line:
        return line.split(separator)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def layout_of(names: Sequence[str], separator: str | None) -> Layout:
    layout = Layout(separator, len(names), {}, {})
    for place, name in enumerate(names):
        heading = _HEADING.fullmatch(re.sub("[^a-z0-9]", "", name.lower()))
        if heading and (role := _ROLES.get(heading[1])) and role not in layout.places:
            layout.places[role], layout.unit_bytes[role] = place, _UNITS[heading[2] or "mib"]
    if "date" in layout.places and "time" not in layout.places:
        layout.places["time"] = layout.places.pop("date")
    return layout


def read_header(line: str) -> Layout | None:
    """The layout that this line describes, or None if it is not a header."""
    text, dmon = line.strip("\r\n").lstrip("#"), line.lstrip('" ').startswith("#")
    # Split on whitespace only for dmon. Elsewhere it would split a heading such as "memory.used [MiB]".
    layouts = [layout_of(split_row(text, separator), separator) for separator in SEPARATORS if separator or dmon]
    best = max(layouts, key=lambda layout: len(layout.places))
    if best.has_memory or (dmon and "index" in best.places and best.width > 2):
        return best
    return best if len(best.places) > 1 else None


def require_enough(layout: Layout, options: LogOptions) -> None:
    """Raise one error that names all missing flags, so that the user need not find them one by one."""
    roles, missing = layout.places, []
    if not layout.has_memory:
        if options.columns:
            raise cannot_read("--columns names no memory.used column. Write - for a column that does not matter.")
        if layout.separator is None:
            raise cannot_read(
                "It holds no memory use: dmon's 'mem' column is the time spent reading and writing.",
                "Record with `nvidia-smi dmon -s um -o DT`, which adds the 'fb' column.",
            )
        raise cannot_read(
            "It has no memory.used column. If that goes by another name, give all the names with --columns.",
            "Else record with `nvidia-smi --query-gpu=timestamp,index,memory.used,memory.total --format=csv -l 1`.",
        )
    if "time" not in roles and not options.interval_s:
        missing.append(NEEDS_INTERVAL)
    if "total" not in roles and not ("used" in roles and "free" in roles) and not options.total_bytes:
        missing.append(NEEDS_TOTAL)
    if missing:
        raise cannot_read(*missing)
