"""Which column of a log holds what."""

import csv
import re
from collections.abc import Sequence

from msgspec import Struct

from gpuroom_agent.sources.logs.lines import lines_of
from gpuroom_agent.sources.logs.sizes import UNITS, SizeColumn
from gpuroom_core.units import MIB

# None means any run of whitespace, as in dmon and pmon.
SEPARATORS = (",", ";", "\t", "|", None)
SIZE_ROLES = ("used", "free", "total", "reserved")
_ROLES = {
    name: role
    for role, names in {
        "time": "timestamp time datetime",
        "date": "date",
        "host": "hostname host node",
        "index": "index gpu idx gpuindex gpuid",
        "id": "uuid gpuuuid pcibusid gpubusid serial gpuserial",
        "name": "name gpuname",
        "used": "memoryused memused fb usedmemory usedgpumemory",
        "free": "memoryfree memfree",
        "total": "memorytotal memtotal",
        "reserved": "memoryreserved",
        "pid": "pid",
        "type": "type",
        "command": "command processname",
    }.items()
    for name in names.split()
}
_PER_PROCESS_NAMES = ("usedmemory", "usedgpumemory")
_ROW_START = re.compile(r"\s*[0-9]{4}[/-][0-9]{2}[/-][0-9]{2}[ T][0-9:.]+, *[0-9]")
_HEADER_SIGN = re.compile(r"[,;\t|#]|used|free|fb|[a-z][._][a-z]", re.I)
_HEADING = re.compile(r"(.*?)(bytes|[kmg]i?b)?")
# The fields of `nvidia-smi --query-…`, and the columns of dmon and pmon, that are no amount of the GPU's own memory.
_OTHER_FIELD = re.compile(
    r"(utilization|power|temperature|clocks|fan|encoder|ecc|bar1|protected_memory|max_memory)[._][a-z]"
)
_OTHER_MONITOR_COLUMNS = {"pwr", "temp", "gtemp", "mtemp", "sm", "mem", "enc", "dec", "mclk", "pclk", "bar1", "ccpm"}


class Layout(Struct):
    separator: str | None
    headings: list[str]
    places: dict[str, int] = {}
    unit_bytes: dict[str, int] = {}  # only where the heading has a unit
    per_process: bool = False  # a row's memory is one process's, and not the GPU's
    is_monitor: bool = False  # written by dmon or pmon

    @property
    def width(self) -> int:
        return len(self.headings)

    @property
    def memory_role(self) -> str | None:
        return "used" if "used" in self.places else "free" if "free" in self.places else None

    @property
    def gpu_place(self) -> int | None:
        return self.places.get("index", self.places.get("id"))

    def sizes(self, role: str) -> SizeColumn:
        return SizeColumn(self.unit_bytes.get(role, MIB), decimal_comma=self.separator == ";")

    def is_other_figure(self, place: int) -> bool:
        """Whether the heading says that the column is no amount of the GPU's memory."""
        heading = self.headings[place].lower()
        return bool(
            "%" in heading or _OTHER_FIELD.match(heading) or (self.is_monitor and heading in _OTHER_MONITOR_COLUMNS)
        )

    def cells(self, line: str) -> list[str]:
        """A process's name may be missing, or contain the separator. It becomes one cell."""
        cells, place = split_row(line, self.separator), self.places.get("command")
        extra = len(cells) - len(self.headings)
        if place is not None and (extra > 0 or (extra == -1 and place == len(cells) and line.endswith("\n"))):
            cells[place : place + extra + 1] = [(self.separator or " ").join(cells[place : place + extra + 1])]
        return cells

    def columns(self, text: str, extra: int = 0) -> Sequence[Sequence[str]] | None:
        """The cells of whole lines, by column. None unless each line has a cell for each heading, and `extra` more."""
        count, width, separator = text.count("\n"), self.width + extra, self.separator
        if self.per_process or '"' in text or "\0" in text:
            rows = list(map(self.cells, lines_of(text)))
            return list(zip(*rows, strict=True)) if set(map(len, rows)) == {width} else None
        # One split of all lines is faster. A mark in the place of each line end shows whether the rows are even.
        cells = text.replace("\n", f"{separator or ' '}\0{separator or ' '}").split(separator)
        end = count * (width + 1)
        if cells[width : end : width + 1] != ["\0"] * count:
            return None
        return [cells[place : end : width + 1] for place in range(width)]


def split_row(line: str, separator: str | None) -> list[str]:
    if separator is None or '"' not in line:
        return line.split(separator)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def role_of(heading: str) -> str | None:
    return None if "%" in heading else _ROLES.get(_name_and_unit(heading)[0])


def layout_of(names: Sequence[str], separator: str | None, *, is_monitor: bool = False) -> Layout:
    layout = Layout(separator, [name.strip() for name in names], is_monitor=is_monitor or separator is None)
    places = layout.places
    for place, heading in enumerate(names):
        if (role := role_of(heading)) and role not in places:
            places[role] = place
            if unit := _name_and_unit(heading)[1]:
                layout.unit_bytes[role] = UNITS[unit]
    if "date" in places and "time" not in places:
        places["time"] = places.pop("date")
    used_name = _name_and_unit(names[places["used"]])[0] if "used" in places else "fb"
    # Beside a PID, `memory.used` is still the GPU's figure. `fb` is the GPU's in dmon, and the process's in pmon.
    layout.per_process = used_name in _PER_PROCESS_NAMES or (used_name == "fb" and "pid" in places)
    if not layout.per_process:
        for role in ("pid", "type", "command"):
            places.pop(role, None)
    elif "name" in places and _name_and_unit(names[places["name"]])[0] == "name":
        places.setdefault("command", places.pop("name"))
    return layout


def read_header(line: str) -> Layout | None:
    """The layout that this line describes, or None if it is not a header."""
    # The full test is slow, so first rule out what most other lines are: rows, and a job's own output.
    if _ROW_START.match(line) or not _HEADER_SIGN.search(line):
        return None
    text, is_monitor = line.strip("\r\n").lstrip("# "), line.lstrip('" ').startswith("#")
    # Split on whitespace only for dmon and pmon. Elsewhere it would split a heading such as "memory.used [MiB]".
    layouts = [
        layout_of(split_row(text, separator), separator, is_monitor=is_monitor)
        for separator in SEPARATORS
        if separator or is_monitor
    ]
    best = max(layouts, key=lambda layout: len(layout.places))
    if any(re.match("[0-9]+(?![a-z])", heading) for heading in best.headings if len(best.places) < 2):
        return None
    if best.memory_role:
        return best
    names = [heading.lower() for heading in best.headings]
    if best.separator is None:
        # This excludes a comment, and the line of units below the header.
        return best if "gpu" in names and _OTHER_MONITOR_COLUMNS.intersection(names) else None
    return best if len(best.places) > 1 or any(map(_OTHER_FIELD.match, names)) else None


def _name_and_unit(heading: str) -> tuple[str, str | None]:
    found = _HEADING.fullmatch(re.sub("[^a-z0-9]", "", re.sub(r"[\[(]b[\])]", "bytes", heading.lower())))
    assert found
    return found[1], found[2]
