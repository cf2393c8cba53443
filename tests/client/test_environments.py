"""gpuroom is installed into people's training environments, which differ from ours."""

import pytest

from support.fakenvml import Gpu

# conda's Python is built for an old glibc, and so lacks these.
CONDA = """
import os, signal
for name in ("copy_file_range", "memfd_create", "pidfd_open"):
    vars(os).pop(name, None)
vars(signal).pop("pidfd_send_signal", None)
"""
GLIBC_2_17 = """
import ctypes
find = ctypes.CDLL.__getitem__
ctypes.CDLL.__getitem__ = lambda library, name: find(library, "absent" if name == "memfd_create" else name)
"""


@pytest.mark.parametrize(
    ("build", "in_memory"), [(CONDA, True), (CONDA + GLIBC_2_17, False)], ids=["conda", "conda on glibc 2.17"]
)
def test_the_driver_is_read_and_a_job_runs(lab, build, in_memory):
    (lab.folder / "sitecustomize.py").write_text(build)
    lab.env["PYTHONPATH"] = str(lab.folder)
    lab.driver.set([Gpu(8192, unlisted_mib=6000), Gpu(8192)])

    result = lab.run("run", "--mem", "4G", "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES")
    assert (result.returncode, result.stdout) == (0, "1\n")

    server = lab.server("up")
    server.gpus(2)
    with open(f"/proc/{server.process.pid}/maps") as maps:
        assert ("memfd:gpuroom-sampler-status" in maps.read()) == in_memory


def test_an_old_pynvml_package_is_named_and_the_driver_not_blamed(lab):
    (lab.folder / "old/pynvml").mkdir(parents=True)
    (lab.folder / "old/pynvml/__init__.py").write_text("def nvmlInit(): pass")
    lab.env["PYTHONPATH"] = str(lab.folder / "old")
    lab.driver.set([Gpu(8192)])

    for command in (["doctor"], ["status"], ["pick"], ["run", "--", "true"]):
        result = lab.run(*command)
        assert (result.returncode != 0, "`pip uninstall pynvml`" in result.stdout + result.stderr) == (True, True), (
            command,
            result.stderr,
        )
