"""The docs name every command, route and name of the Python API."""

import re

import gpuroom
from docs.pages import MANUAL, PAGES


def test_every_command_is_shown(lab):
    commands = re.findall(r"^  ([a-z]+)  ", lab.run("--help").stdout, re.MULTILINE)
    manual = "\n".join(PAGES[page] for page in MANUAL)
    assert {"run", "db"} <= set(commands)
    assert [name for name in commands if not re.search(rf"gpuroom {name}\b", manual)] == []


def test_every_route_is_described(lab):
    paths = lab.server("serve").call("GET", "/openapi.json").json["paths"]
    served = {f"{method.upper()} {path.removeprefix('/api/v1/')}" for path in paths for method in paths[path]}
    assert set(re.findall(r"`((?:GET|POST|PUT|DELETE) \S+)`", PAGES["docs/api.md"])) == served


def test_the_python_api_is_described():
    assert [name for name in gpuroom.__all__ if not re.search(rf"[`.]{name}\b", PAGES["docs/running-jobs.md"])] == []
