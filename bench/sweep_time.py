"""The time of a mixed sweep of real PyTorch jobs on four GPUs, beside one job on each GPU. It needs `make torch-venv`.

The jobs hold memory and sleep. So sharing a GPU slows no job here, as it would on a real one.
"""

import random
import shlex
import time
from pathlib import Path

from rig import Table, open_lab

from support.fakecuda import build_torch_command, enable_cuda
from support.fakenvml import Gpu
from support.job_list import jobs

_JOBS, _SIZES_GIB, _TIMES_S = 40, (2, 4, 8), (10, 20)
_AUTO = ["--mem", "auto", "--limit", "--retry", "3"]
_JOB = """import sys, time, torch
tensors = [torch.empty(2**30, dtype=torch.uint8, device="cuda") for _ in range(int(sys.argv[1]))]
time.sleep(float(sys.argv[2]))
"""


def main():
    table, chance = Table(), random.Random(1)
    sweep = [(chance.choice(_SIZES_GIB), round(chance.uniform(*_TIMES_S), 1)) for _ in range(_JOBS)]
    peer_s, _ = run_sweep(sweep, ["--exclusive"])
    for what, order, flags in (
        ("`--mem 9G`, which fits the largest job", sweep, ["--mem", "9G"]),
        ("`--mem auto`, in random order", sweep, _AUTO),
        ("`--mem auto`, the largest first", sorted(sweep, key=lambda job: -job[0]), _AUTO),
        ("`--mem auto`, the smallest first", sorted(sweep, key=lambda job: job[0]), _AUTO),
    ):
        took_s, listed = run_sweep(order, flags)
        failed, again = sum(job["state"] != "finished" for job in listed), sum(job["attempts"] - 1 for job in listed)
        table.ratio(f"{what} ({again} retries, {failed} failed)", took_s, peer_s, "one job on each GPU", "s")
    table.finish()


def run_sweep(sweep, flags):
    with open_lab() as lab:
        enable_cuda(lab.driver)
        lab.env |= lab.driver.env
        lab.driver.set([Gpu(24576, reserved_mib=400)] * 4)
        (folder := lab.folder / "torch").mkdir()
        python = shlex.join(build_torch_command(folder, Path(lab.env["LD_LIBRARY_PATH"])))
        (lab.folder / "job.py").write_text(_JOB)
        lines, started_at = "".join(f"{python} job.py {gib} {seconds}\n" for gib, seconds in sweep), time.monotonic()
        lab.run("queue", "-", *flags, input=lines, timeout=900)
        return time.monotonic() - started_at, jobs(lab)


if __name__ == "__main__":
    main()
