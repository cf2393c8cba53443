"""docs/configuration.md lists every key and variable, and a server accepts the examples of all pages."""

import re
from pathlib import Path

import pytest
from msgspec import inspect

import gpuroom
from docs.pages import MANUAL, PAGES, code_blocks, sections
from gpuroom.config.schema import ConfigFile

PAGE = PAGES["docs/configuration.md"]
EXAMPLES = [example for page in MANUAL for example in code_blocks(PAGES[page], "toml")]


def keys_by_heading(table, heading="Top-level keys", prefix=""):
    """For each table of the config format, the heading of its section and the keys that hold plain values."""
    found = {heading: set()}
    for field in table.fields:
        name, item = prefix + field.encode_name, getattr(field.type, "item_type", None)
        if isinstance(field.type, inspect.StructType):
            found |= keys_by_heading(field.type, f"`[{name}]`", f"{name}.")
        elif isinstance(item, inspect.StructType):
            found |= keys_by_heading(item, f"`[[{name}]]`", f"{name}.")
        elif isinstance(field.type, inspect.DictType):
            found[f"`[{name}]`"] = set()
        else:
            found[heading].add(field.encode_name)
    return found


KEYS = keys_by_heading(inspect.type_info(ConfigFile))
# An override takes all keys of [alerts] too, and its section says so in place of listing them again.
KEYS["`[[alerts.overrides]]`"] -= KEYS["`[alerts]`"]


@pytest.mark.parametrize("heading", KEYS)
def test_a_section_lists_exactly_the_keys_of_its_table(heading):
    first_column = " ".join(re.findall(r"^\|([^|]*)\|", sections(PAGE)[heading], re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_column)) == KEYS[heading]


def test_every_variable_is_described():
    source = "".join(path.read_text() for path in Path(gpuroom.__file__).parent.rglob("*.py"))
    variables = set(re.findall(r'"(GPUROOM_\w+)"', source))
    assert "GPUROOM_URL" in variables
    assert variables - set(re.findall(r"GPUROOM_\w+", PAGE)) == set()


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda text: text.split()[0])
def test_a_server_starts_with_an_example(example, lab):
    """No node reports to this server, so it sends nothing on the example's routes."""
    (lab.folder / "example.toml").write_text(example)
    server = lab.server("serve", "--config", "example.toml")
    assert not re.search("warning|unknown", server.log(), re.IGNORECASE)
