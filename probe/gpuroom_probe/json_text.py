"""Write JSON without the `json` module, in whose place Python would run a `json.py` that lies beside the script."""

from __future__ import annotations

_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), ord('"'), ord("\\"))}


def to_json(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, (int, float)):
        return repr(value)
    if isinstance(value, str):
        # A file's name can hold bytes that are not UTF-8, which a reader of JSON would refuse.
        return f'"{value.encode(errors="replace").decode().translate(_ESCAPES)}"'
    if isinstance(value, dict):
        return "{" + ",".join([f"{to_json(key)}:{to_json(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(to_json, value)) + "]"
    return "null"
