"""Read an amount of memory from a cell of a log."""

import re
import unicodedata

from gpuroom_agent.sources.logs.sample import cannot_read, quoted
from gpuroom_core.units import GIB, KIB, MAX_BYTES, MIB

UNITS = {"b": 1, "bytes": 1, "kib": KIB, "kb": KIB, "mib": MIB, "mb": MIB, "gib": GIB, "gb": GIB}
NAME_THE_UNIT = (
    "Give each size's unit in the header or in --columns, such as memory.used[GiB]. The units are B, KiB, MiB and GiB."
)
_PLAIN_MIB = re.compile(r" ?([0-9]{1,7}) MiB\n?")
_SIZE = re.compile(r"([0-9][0-9.,]{0,24}(?:e\+?[0-9]{1,2})?)([a-z]*)")
_NO_READING = re.compile(
    r"|-|\[.*\]|#?n/?a|nan|null|none|err!|notsupported|notavailable.*|insufficientpermissions|unknownerror|gpuislost"
)
_MAX_CACHED_CELLS = 2**16


class SizeColumn(dict[str, int | None]):
    """One column's cells and their bytes. A log repeats few values many times, so each is parsed once.

    The value is None if the driver gave no reading. A cell that is not a size raises ValueError.
    """

    def __init__(self, unit_bytes: int = MIB, *, decimal_comma: bool = False) -> None:
        self._unit_bytes, self._marks = unit_bytes, ",." if decimal_comma else ".,"

    def __missing__(self, cell: str) -> int | None:
        if len(self) > _MAX_CACHED_CELLS:
            self.clear()
        plain = _PLAIN_MIB.fullmatch(cell)
        size_bytes = self[cell] = int(plain[1]) * MIB if plain else self._parse(cell)
        return size_bytes

    def _parse(self, cell: str) -> int | None:
        if len(cell) > 64:
            raise _not_a_size(cell)
        text = re.sub(r"[\s'’]", "", unicodedata.normalize("NFKC", cell).lower())
        if _NO_READING.fullmatch(text):
            return None
        size = _SIZE.fullmatch(text)
        if size is None or (size[2] and size[2] not in UNITS):
            raise _not_a_size(cell)
        digits, unit_bytes = size[1], UNITS[size[2]] if size[2] else self._unit_bytes
        if unit_bytes <= MIB and not digits.isdecimal():
            digits = self._without_thousands_marks(digits, cell)
        if len(re.findall("[.,]", digits)) > 1:
            raise _not_a_size(cell)
        size_bytes = float(digits.replace(",", ".")) * unit_bytes
        if size_bytes > MAX_BYTES:
            raise ValueError(f"{quoted(cell)} is more than any GPU has. {NAME_THE_UNIT.rstrip('.')}")
        return round(size_bytes)

    def _without_thousands_marks(self, digits: str, cell: str) -> str:
        decimal, group = self._marks[0], self._marks[1]
        if re.fullmatch(rf"[1-9][0-9]{{0,2}}[{decimal}][0-9]{{3}}", digits):
            raise cannot_read(
                f"In {quoted(cell)} the '{decimal}' may mark thousands or decimals. Save the log with plain numbers."
            )
        grouped = re.fullmatch(rf"[0-9]{{1,3}}(?:[{group}][0-9]{{3}})+(?:[{decimal}][0-9]*)?", digits)
        return digits.replace(group, "") if grouped else digits


def _not_a_size(cell: str) -> ValueError:
    return ValueError(f"{quoted(cell)} is not an amount of memory")
