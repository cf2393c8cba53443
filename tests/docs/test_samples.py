"""Every `console` block of the manual is what its commands print. REFRESH_GOLDEN=1 rewrites the blocks."""

import os
import re

import pytest

from docs.exporter_scene import ExportedCluster
from docs.pages import MANUAL, PAGES, ROOT, Sample, samples
from docs.scenes import (
    AlertedCluster,
    Cluster,
    CudaMachine,
    Inbox,
    LargeWaiter,
    LeakLog,
    LostGpu,
    PyTorchJobs,
    Sweep,
    Workstation,
)
from docs.slurm_scene import SlurmCluster
from support.programs import eventually, need

SHOWN_URL = "http://127.0.0.1:9478"
SCENES = {
    "README.md": Workstation,
    "docs/alerts.md": AlertedCluster,
    "docs/analyze.md": LeakLog,
    "docs/api.md": Cluster,
    "docs/claims.md": LargeWaiter,
    "docs/configuration.md": LeakLog,
    "docs/delivery.md": AlertedCluster,
    "docs/deployment.md": Workstation,
    "docs/exporters.md": ExportedCluster,
    "docs/forecast.md": Cluster,
    "docs/glossary.md": Cluster,
    "docs/job-report.md": SlurmCluster,
    "docs/limit-and-retry.md": PyTorchJobs,
    "docs/metrics.md": Cluster,
    "docs/notify.md": Inbox,
    "docs/platforms.md": CudaMachine,
    "docs/probe.md": PyTorchJobs,
    "docs/queue.md": Sweep,
    "docs/recipes.md": Workstation,
    "docs/reliability.md": LostGpu,
    "docs/running-jobs.md": Workstation,
    "docs/security.md": Workstation,
    "docs/slurm.md": SlurmCluster,
    "docs/top.md": Cluster,
    "docs/usage.md": SlurmCluster,
    "docs/watching.md": Cluster,
    "docs/why.md": Cluster,
}
# What `doctor` says when the tests do not run as root, or run in a container.
OTHER_ACCOUNTS = r"^(ok    processes    users are named\.|note  processes    this is a container).*"


def run(scene, command):
    lab = scene.lab
    if command.startswith("curl "):
        need("curl")
    process = lab.spawn("bash", "-c", scene.prepare(command).replace(SHOWN_URL, lab.env["GPUROOM_URL"]))

    def has_ended():
        scene.attend()
        return process.poll() is not None

    eventually(has_ended, 90)
    return Sample(command, scene.mask(masked(process.log.read_text(), lab)))


def masked(output, lab):
    """Replace what differs from one run of the tests to the next."""
    output = output.replace(lab.env["GPUROOM_URL"], SHOWN_URL).replace(str(lab.folder), "/home/trainer")
    output = re.sub(r"\b(gpr_[a-z]+_)[0-9a-f]{40}\b", r"\1…", output)
    output = re.sub(OTHER_ACCOUNTS, "ok    processes    users, commands and claims can be read.", output, flags=re.M)
    output = re.sub(r"[ \d]\d s(?=  +\d+\.\d GiB  train)", " 6 s", output)
    output = re.sub(r"(?<=, ran for )\d+ s", "3 s", output)
    return "".join(f"{line.rstrip()}\n" for line in output.rstrip().splitlines())


@pytest.mark.parametrize("page", MANUAL)
def test_the_samples_are_what_the_commands_print(page, lab, tell):
    shown, scene = samples(PAGES[page]), SCENES[page](lab, tell)
    printed = [run(scene, sample.command) for sample in shown]
    if os.environ.get("REFRESH_GOLDEN"):
        rest, done = PAGES[page], ""
        for old, new in zip(shown, printed, strict=True):
            before, _, rest = rest.partition(str(old))
            done += before + str(new)
        (ROOT / page).write_text(done + rest)
    else:
        assert "".join(map(str, shown)) == "".join(map(str, printed))


@pytest.mark.parametrize("page", MANUAL)
def test_a_page_starts_with_a_command_and_its_output(page):
    opening = samples(PAGES[page].partition("\n## ")[0])
    assert [sample for sample in opening if sample.output] != []


@pytest.mark.parametrize("page", MANUAL)
def test_no_sample_is_outside_the_blocks_that_are_run(page):
    assert re.findall(r"^\s*\$ (.*)", PAGES[page], re.MULTILINE) == [sample.command for sample in samples(PAGES[page])]


@pytest.mark.parametrize("name", ["run", "queue", "jobs", "job", "usage", "status", "why", "analyze", "doctor"])
def test_a_main_command_has_a_sample(name):
    shown = [sample for page in MANUAL for sample in samples(PAGES[page])]
    assert [sample for sample in shown if sample.command.split()[:2] == ["gpuroom", name]] != []
