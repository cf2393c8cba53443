"""Measure what the probe costs a job: at Python's start, and in a training step that does nothing but launch kernels.

Two processes differ in speed by more than the target, so the step is measured within one. Between two OOMs the probe
only wakes to take a sample. So the work done around each sample is paired with the work done midway to the next.
"""

import json
import math
import shutil
import statistics
import subprocess
import sys
import time
from bisect import bisect_left
from itertools import pairwise

from rig import ROOT, Table, open_lab

from gpuroom.launch.probe_folder import ProbeFolder
from support.fakecuda import TORCH_VENV, build_torch_command, enable_cuda
from support.fakenvml import Gpu
from support.probed import run_job

_STARTS = 150
_WINDOW_S, _MIDWAY_S = 0.02, 0.05
_TRAINING = """
import json, sys, threading, time, torch

records = []
listeners = sys.modules["gpuroom_probe.records"].listeners
listeners.append(lambda record: records.append((threading.get_native_id(), record)))
model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(8))).cuda()
optimizer, batch = torch.optim.Adam(model.parameters()), torch.empty(8, 64, device="cuda")

def train(duration_s):
    ends = [time.monotonic()]
    while ends[-1] < ends[0] + duration_s:
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
        ends.append(time.monotonic())
    return ends

def thread_cpu_s():
    with open(f"/proc/self/task/{records[0][0]}/schedstat") as file:
        return int(file.read().split()[0]) / 1e9

train(3)
before_s = thread_cpu_s()
ends = train(60)
sampled_at = [sample[0] for _, record in records for sample in record["samples"]]
with open("training.json", "w") as file:
    json.dump([thread_cpu_s() - before_s, ends, sampled_at], file)
"""


def measure_start(lab, table):
    folder = ProbeFolder(lambda record: None, print)
    probed = folder.add_to(lab.env, snapshot=False)
    # A copy without bytecode, as when the job has another Python than gpuroom and cannot write to gpuroom's folder.
    copy = shutil.copytree(ROOT / "probe", lab.folder / "probe", ignore=shutil.ignore_patterns("__pycache__"))
    uncached = probed | {"PYTHONPATH": probed["PYTHONPATH"].replace(str(ROOT / "probe"), str(copy))}
    environments = [lab.env, probed, uncached | {"PYTHONDONTWRITEBYTECODE": "1"}]
    # An empty environment, because the .pth files of ours load modules that the probe would then get for free.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", lab.folder / "venv"], check=True)
    rounds_ms = [[start_ms(lab.folder / "venv/bin/python", each) for each in environments] for _ in range(_STARTS)]
    folder.close()
    bare_ms = statistics.median(each[0] for each in rounds_ms)
    for index, what in ((1, "The probe, at Python's start"), (2, "The same, when no bytecode can be cached")):
        added_ms = statistics.median(each[index] - each[0] for each in rounds_ms)
        table.row(what, f"{added_ms:.1f} ms", f"bare Python {bare_ms:.1f} ms", "at most 10 ms", added_ms <= 10)


def start_ms(python, environment):
    started = time.perf_counter()
    subprocess.run([python, "-c", "pass"], env=environment, check=True)
    return 1000 * (time.perf_counter() - started)


def measure_step(lab, table):
    if not TORCH_VENV.exists():
        table.row(
            "The probe, in a training step", "not measured", "`make torch-venv` installs PyTorch", "at most 1%", False
        )
        return
    enable_cuda(lab.driver)
    lab.env |= lab.driver.env
    lab.driver.set([Gpu(24576)])
    result = run_job(lab, *build_torch_command(lab.folder, lab.folder), "-c", _TRAINING)
    assert result.returncode == 0, result.stdout
    thread_s, ends, sampled_at = json.loads((lab.folder / "training.json").read_text())
    # The probe takes two samples at once when it writes a record.
    wakings = [at for before, at in pairwise(sampled_at) if at - before > _MIDWAY_S and ends[0] + 1 < at < ends[-1] - 1]
    lost_steps = [steps_around(ends, at + _MIDWAY_S) - steps_around(ends, at) for at in wakings]
    steps = steps_until(ends, wakings[-1]) - steps_until(ends, wakings[0])
    cost_ratio, margin = sum(lost_steps) / steps, 1.96 * statistics.stdev(lost_steps) * math.sqrt(len(wakings)) / steps
    thread_ratio = thread_s / (ends[-1] - ends[0])
    table.row(
        "The probe, in a launch-bound training step",
        f"{cost_ratio:+.2%} ± {margin:.2%} (95%, {len(wakings)} pairs)",
        f"a step {1000 * (ends[-1] - ends[0]) / len(ends):.2f} ms",
        "at most 1%",
        cost_ratio + margin <= 0.01,
    )
    table.row("The probe's own thread", f"{thread_ratio:.2%} of a core", "", "at most 1%", thread_ratio <= 0.01)


def steps_around(ends, at):
    return steps_until(ends, at + _WINDOW_S / 2) - steps_until(ends, at - _WINDOW_S / 2)


def steps_until(ends, at):
    index = bisect_left(ends, at)
    return index - (ends[index] - at) / (ends[index] - ends[index - 1])


def main():
    table = Table()
    with open_lab() as lab:
        measure_start(lab, table)
        measure_step(lab, table)
    table.finish()


if __name__ == "__main__":
    main()
