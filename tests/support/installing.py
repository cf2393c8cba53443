"""Install a source tree, or a released commit, into an environment of its own."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from support.programs import need, skip_outside_ci

RELEASED_COMMIT = "512f7a3"
_REPOSITORY = Path(__file__).parents[2]


def install_wheel(source, folder):
    """Returns the new environment's Python."""
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, source], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    (packages,) = (folder / "venv").glob("lib/*/site-packages")
    shutil.unpack_archive(next(folder.glob("*.whl")), packages, "zip")
    # The dependencies come from our own environment. Its .pth files, which lead to the checkout, are not read.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "venv/bin/python"


def install_released(folder):
    command = [need("git"), "-C", _REPOSITORY, "archive", "-o", folder / "source.tar", RELEASED_COMMIT]
    if subprocess.run(command, capture_output=True).returncode:
        skip_outside_ci(f"commit {RELEASED_COMMIT} is not in the git history; use a full clone")
    shutil.unpack_archive(folder / "source.tar", folder / "source")
    return install_wheel(folder / "source", folder)
