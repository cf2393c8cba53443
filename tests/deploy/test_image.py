"""No container engine runs here, so this builds the wheel from just those files that the Dockerfile copies."""

import shutil
import subprocess
import sys
import zipfile

from support.prometheus import REPOSITORY


def test_the_dockerfile_copies_all_that_the_build_needs_and_drops_root(tmp_path):
    steps = [line.split() for line in (REPOSITORY / "deploy/Dockerfile").read_text().splitlines() if line]
    allowed = {line[1:] for line in (REPOSITORY / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    copies = [(name, step[-1]) for step in steps if step[0] == "COPY" and step[1][0] != "-" for name in step[1:-1]]
    assert {name for name, _ in copies} == allowed
    assert [step[1] for step in steps if step[0] == "USER"] == ["10001:10001"]
    for name, target in copies:
        if (REPOSITORY / name).is_dir():
            shutil.copytree(REPOSITORY / name, tmp_path / target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(REPOSITORY / name, tmp_path / target)

    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"gpuroom_core", "gpuroom_agent", "gpuroom_service"} <= {n.split("/")[0] for n in archive.namelist()}
        unit = archive.read("gpuroom/admin/joining/gpuroom-agent.service")
    assert unit == (REPOSITORY / "deploy/systemd/gpuroom-agent.service").read_bytes()
