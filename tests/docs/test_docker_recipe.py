"""Run the documented Docker command through a real shell."""

import json
import sys
from pathlib import Path

import pytest

from docs.pages import PAGES, code_blocks
from support.fakenvml import Gpu
from support.lab import GPUROOM

# Docker reads `--gpus` as one line of CSV. A field without `=` is a count, which cannot be combined with devices.
DOCKER = """
import csv, json, os, sys
arguments = sys.argv[1:]
(fields,) = csv.reader([arguments[arguments.index("--gpus") + 1]], strict=True)
if len(fields) != 1 or not fields[0].startswith("device="):
    sys.exit(f"invalid argument for --gpus: {fields}")
passed = {name: os.environ.get(name) for flag, name in zip(arguments, arguments[1:]) if flag == "-e"}
print(json.dumps([fields[0].removeprefix("device=").split(","), passed]))
"""


@pytest.mark.parametrize("count", [1, 2])
def test_docker_gets_every_chosen_gpu_and_the_claim(lab, count):
    (recipe,) = [block for page in PAGES.values() for block in code_blocks(page, "sh") if '--gpus "' in block]
    uuids = [f"GPU-{index}0000000-0000-0000-0000-000000000000" for index in range(count)]
    lab.driver.set([Gpu(24576, uuid=uuid) for uuid in uuids])
    (docker := lab.folder / "docker").write_text(f"#!{sys.executable}{DOCKER}")
    docker.chmod(0o755)
    path = f"{lab.folder}:{Path(GPUROOM).parent}:{lab.env['PATH']}"

    shell = lab.spawn("sh", "-c", recipe.replace("gpuroom run", f"gpuroom run -n {count}"), env={"PATH": path})

    assert shell.wait(60) == 0, shell.log.read_text()
    devices, passed = next(json.loads(line) for line in shell.log.read_text().splitlines() if line.startswith("["))
    assert (sorted(devices), bool(passed["GPUROOM_CLAIM"]), passed["SPT_NOENV"]) == (uuids, True, "1")
