"""Run a job under `gpuroom run`, and read what the probe has found."""

import json
import subprocess


def run_job(lab, *command, options=(), env=None):
    """Unlike `lab.run`, this allows the job to print a traceback."""
    process = lab.start("run", "--mem", "1G", *options, "--", *command, env=env)
    return finish(process)


def finish(process):
    """The result's `stdout` also has the process's stderr."""
    return subprocess.CompletedProcess(process.args, process.wait(150), process.log.read_text())


def why(lab):
    result = lab.run("why", "--json")
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def probe_problems(lab):
    return [line for line in why(lab)["evidence"] if line.startswith("The probe failed")]
