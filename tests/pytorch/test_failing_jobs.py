"""Real PyTorch jobs under `gpuroom run`: those in jobs/ fail in known ways, and those in jobs/healthy/ do not fail."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from support.fakenvml import Gpu, Proc
from support.programs import free_port

JOBS = Path(__file__).with_name("jobs")
TRUTHS = {
    f"{folder}/{name}": truth
    for folder in ("samples", "from_reports")
    for name, truth in tomllib.loads((JOBS / folder / "manifest.toml").read_text()).items()
}
# This job survives its OOM, and later exits with a failing status but no error. It cannot be told from a job that has
# failed of something else, so gpuroom names the OOM's line but gives no verdict. docs/why.md counts that as wrong.
KNOWN_MISSES = {"from_reports/transcribe": "unknown"}
# Each job takes about 15 s. So unless ALL_JOBS is set, only the samples run, and the others that once went wrong.
ONCE_WRONG = ("forecast", "transcribe", "segmenter", "sample_molecules", "tag_reviews", "serve_ranker", "generation")


def chosen(jobs):
    return [job for job in jobs if os.environ.get("ALL_JOBS") or "samples/" in job or Path(job).name in ONCE_WRONG]


def run_job(lab, torch_python, job, truth):
    """Returns the exit status and all output."""
    script, count = shutil.copy(JOBS / f"{job}.py", lab.folder), truth.get("gpus", 1)
    lab.driver.set([Gpu(24576, reserved_mib=400)] * count)
    words = [word.format(port=free_port()) for word in truth.get("command", [Path(script).name])]
    # With a pipe for stderr, the error can come only from the probe.
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    wrapper = lab.start("run", "-n", count, "--", *torch_python, *words, env={"HF_HUB_OFFLINE": "1"}, **pipes)
    output, neighbour = "", truth.get("neighbour")
    for line in wrapper.stdout:
        output += line
        if neighbour and line.startswith(neighbour["after"]):
            lab.driver.set([Gpu(24576, [Proc(lab.job().pid, neighbour["mib"], sm=50)], reserved_mib=400)])
    return wrapper.wait(), output


@pytest.mark.parametrize("job", chosen(TRUTHS))
def test_a_failing_job_gets_its_verdict_its_line_and_its_holder(lab, torch_python, job):
    truth = TRUTHS[job]

    status, output = run_job(lab, torch_python, job, truth)

    why = json.loads(lab.run("why", "--json").stdout)
    assert status != 0
    assert why["verdict"] in ([KNOWN_MISSES[job]] if job in KNOWN_MISSES else truth["verdicts"]), output
    assert f"erdict: {why['verdict']}" in output
    if "lines" in truth:
        named = {int(line) for line in re.findall(rf"{Path(job).name}\.py:(\d+)", why["summary"])}
        assert named & set(truth["lines"]) and len(named) <= 2, why["summary"]
    assert [word for word in truth.get("words", []) if word not in why["summary"]] == [], why["summary"]
    if job == "samples/leak_in_pool":
        warning = re.search(r"leak \(critical\).* the GPU is full in about \d+ s\.\n  nvidia-smi does not show", output)
        assert warning and warning.start() < output.index("OutOfMemoryError"), output


@pytest.mark.parametrize("job", chosen(sorted(f"healthy/{path.stem}" for path in JOBS.glob("healthy/*.py"))))
def test_a_healthy_job_gets_no_warning(lab, torch_python, job):
    status, output = run_job(lab, torch_python, job, {})

    _no_server, _chosen, *warnings, peak = [line for line in output.splitlines() if line.startswith("gpuroom:")]
    assert (status, warnings, "The job's peak was" in peak) == (0, [], True), output
