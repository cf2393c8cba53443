import json

import msgspec
import pytest

from gpuroom_core.wire.report import Device, Ending, Gpu, Identity, Neighbour, Process, Reading, Recording, Report
from gpuroom_core.wire.scrubbing import without_commands

KERNEL = ("-m", "ipykernel_launcher", "-f", "/run/kernel-3f2a9c1e.json")


@pytest.mark.parametrize(
    ("arguments", "session", "notebook"),
    [
        (KERNEL, "/home/ana/private folder/loss plots.ipynb", "loss plots.ipynb"),
        (KERNEL, f"/home/ana/hf_{'a' * 30}.ipynb", "***.ipynb"),
        (KERNEL, "a\x1b[2J.ipynb", "a\\x1b[2J.ipynb"),
        (KERNEL, "0b9f6a52-5d0c-4a53-8d0e-6f1f5f0c2a11", None),
        (KERNEL, None, None),
        (("started-from-a-cell.py",), "/home/ana/plots.ipynb", None),
    ],
)
def test_only_a_kernel_reports_a_notebook_and_only_its_file_name(lab, identity_of, arguments, session, notebook):
    identity = identity_of(lab.job(*arguments, env={"JPY_SESSION_NAME": session}).pid)
    assert json.loads(msgspec.json.encode(identity)).get("notebook", "left out") == (notebook or "left out")


def test_hide_commands_hides_every_notebook():
    device, identity = Device("GPU-1", 0), Identity(1, command="python", notebook="plots.ipynb")
    process = Process("id", identity, 1.0)
    ending = Ending(process, device, 1.0, Recording([], [], [], [Neighbour(identity, 1.0)]))
    report = Report("n", "a", "i", 1, 1.0, reading=Reading([Gpu(device, processes=[process])]), endings=[ending])

    assert [msgspec.json.encode(each).count(b"plots") for each in (report, without_commands(report))] == [3, 0]
