"""The docs name everything that there is, and what they show can be used."""

import re
import tomllib
from pathlib import Path

import msgspec
import pytest

import gpuroom
from gpuroom.cli import cli
from gpuroom.config import schema
from gpuroom.config.server import build_settings
from gpuroom_service.notify.outbox import Outbox

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
ALL = "\n".join(PAGES.values())


def test_every_command_is_shown(lab):
    overview = lab.run("--help").stdout
    assert [
        name for name in cli.list_commands(None) if f"gpuroom {name}" not in ALL or f"  {name} " not in overview
    ] == []


def test_every_config_key_and_variable_is_described():
    sections = [kind for kind in vars(schema).values() if isinstance(kind, type) and issubclass(kind, msgspec.Struct)]
    keys = {key for section in sections for key in getattr(section, "__struct_fields__", ())}
    source = "".join(path.read_text() for path in ROOT.glob("client/**/*.py"))
    assert [key for key in keys if not re.search(rf"[`\[.]{key}[`\]]", ALL)] == []
    assert [name for name in re.findall(r'"(GPUROOM_\w+)"', source) if name not in ALL] == []


def test_every_route_is_described(tell):
    paths = tell().call("GET", "/openapi.json").json["paths"]
    routes = [f"`{method.upper()} {path.removeprefix('/api/v1/')}`" for path in paths for method in paths[path]]
    assert [route for route in routes if route not in PAGES[ROOT / "docs/api.md"]] == []


def test_the_python_api_is_described():
    assert [
        name for name in gpuroom.__all__ if not re.search(rf"[`.]{name}\b", PAGES[ROOT / "docs/running-jobs.md"])
    ] == []


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", ALL, re.DOTALL), ids=lambda text: text.split()[0])
def test_a_config_example_is_accepted(example):
    config = msgspec.convert(tomllib.loads(example), schema.ConfigFile)
    settings = build_settings(config, (), None)
    Outbox(settings.routes, settings.owners)
    assert (len(settings.routes), len(settings.policy.overrides)) == (
        example.count("[[routes"),
        example.count("[[alerts"),
    )


def test_every_link_between_pages_leads_somewhere():
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", text):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), (page.name, name)
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                page.name,
                anchor,
            )
