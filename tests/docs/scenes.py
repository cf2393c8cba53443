"""The machines and files on which the commands of the docs run. All of their GPUs are simulated."""

import os
import re
import shlex
import sys
from functools import partial
from pathlib import Path

from gpuroom_service.settings import AlertRoute
from support.fakecuda import build_torch_command, enable_cuda, install_cuda_driver_and_nvidia_smi
from support.fakenvml import GPU_IS_LOST, Fault, Gpu, Proc
from support.http import Receiver
from support.job_list import wait_for_all
from support.lab import TOKENS
from support.programs import eventually
from support.story import card, job

# It tells the test its PID and its GPU, and the test then makes the stand-in driver list it.
TRAIN = """
import os, pathlib, time
started = pathlib.Path(f"started-{os.getpid()}-{os.environ['CUDA_VISIBLE_DEVICES']}")
started.touch()
while started.exists():
    time.sleep(0.05)
print("training finished")
"""
VALIDATE = """import torch

model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 10)).cuda()
val_losses = []
for _ in range(1000):
    loss = model(torch.randn(8192, 1024, device="cuda")).square().mean()
    val_losses.append(loss)
"""
TAKES_12_GIB = """import torch

weights = [torch.empty(2**30, dtype=torch.uint8, device="cuda") for _ in range(12)]
print("training finished")
"""
TRAIN_BY_BATCH = """import sys, time, torch

batch, lr = int(sys.argv[4]), float(sys.argv[6])
activations = [torch.empty(2**27, dtype=torch.uint8, device="cuda") for _ in range(batch)]
time.sleep(2)
optimizer = torch.optim.SGD([torch.zeros(1)], lr=lr)
"""
OOM_LOG = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 512.00 MiB. GPU 0 has a total capacity of 24.00 GiB "
    "of which 215.00 MiB is free. Including non-PyTorch memory, this process has 23.79 GiB memory in use. Of the "
    "allocated memory 23.21 GiB is allocated by PyTorch, and 96.00 MiB is reserved by PyTorch but unallocated.\n"
)


class Scene:
    """A folder with no server. Subclasses add what their pages need."""

    def __init__(self, lab, tell):
        self.lab = lab
        lab.env |= {"COLUMNS": "100", "TZ": "UTC", "no_proxy": "127.0.0.1", "FORCE_COLOR": None}
        lab.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{lab.env['PATH']}"

    def prepare(self, command):
        """Returns the command to run in place of the one that is shown."""
        return command

    def mask(self, output):
        """Replace what differs between runs on this page alone."""
        return output

    def attend(self):
        """Called again and again while a command runs."""


class Workstation(Scene):
    """`gpuroom up` on two GPUs of 24 GiB. Memory that no listed process explains takes 16 GiB of GPU 1."""

    def __init__(self, lab, tell):
        super().__init__(lab, tell)
        (lab.folder / "train.py").write_text(TRAIN)
        lab.env["GPUROOM_NODE"] = "ws1"
        lab.driver.set(self.gpus())
        self.server = lab.server("up")
        self.server.gpus(2)

    def gpus(self):
        return [Gpu(24576, name="NVIDIA RTX A5000"), Gpu(24576, unlisted_mib=16384, name="NVIDIA RTX A5000")]

    def attend(self):
        for started in self.lab.folder.glob("started-*"):
            pid, index = map(int, started.name.split("-")[1:])
            gpus = self.gpus()
            gpus[index].procs = [Proc(pid, 17408, sm=90)]
            self.lab.driver.set(gpus)
            eventually(self._processes)
            # The answer to a renewal tells `run` its job's peak, however slow its own sampler is.
            claims = self._expiry_times()
            eventually(lambda claims=claims: self._expiry_times() != claims)
            self.lab.driver.set(self.gpus())
            eventually(lambda: not self._processes())
            started.unlink()

    def _processes(self):
        return [process for gpu in self.server.gpus() for process in gpu["processes"]]

    def _expiry_times(self):
        return [claim["expires_at"] for claim in self.server.get("claims")["claims"]]


class CudaMachine(Workstation):
    """With a CUDA driver library and nvidia-smi."""

    def __init__(self, lab, tell):
        install_cuda_driver_and_nvidia_smi(lab)
        super().__init__(lab, tell)

    def mask(self, output):
        output = re.sub(
            r"(?<=Python ).*privileges|(?<=folder is on )\S+(?=\.)|(?<=of )\d+(?= utilisation)", "…", output
        )
        return re.sub(r"(?<!for )(?<!limit is )(?<![\d.])[\d.]+ m?s\b", "…", output)


class PyTorchJobs(Scene):
    """One GPU, and a `python` that has the real PyTorch."""

    def __init__(self, lab, tell):
        super().__init__(lab, tell)
        (lab.folder / "validate.py").write_text(VALIDATE)
        (lab.folder / "train.py").write_text(TAKES_12_GIB)
        lab.env["GPUROOM_NODE"] = "ws1"
        (folder := lab.folder / "torch").mkdir()
        command = build_torch_command(folder, Path(lab.env["LD_LIBRARY_PATH"]))
        (folder / "python").write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (folder / "python").chmod(0o755)
        enable_cuda(lab.driver)
        lab.driver.set([Gpu(24576, reserved_mib=400)])
        lab.env |= lab.driver.env | {"PATH": f"{folder}{os.pathsep}{lab.env['PATH']}"}


class Sweep(PyTorchJobs):
    """The second command has a bug, and the last needs more memory than the first."""

    def __init__(self, lab, tell):
        super().__init__(lab, tell)
        (lab.folder / "train.py").write_text(TRAIN_BY_BATCH)
        values = ((32, "1e-3"), (32, "-1"), (32, "1e-4"), (48, "1e-3"))
        lines = (f"python train.py --data imagenet --batch {batch} --lr {lr}\n" for batch, lr in values)
        (lab.folder / "sweep.txt").write_text("".join(lines))

    def prepare(self, command):
        if command == "gpuroom jobs":
            wait_for_all(self.lab, 150)
        return command


class Inbox(PyTorchJobs):
    def __init__(self, lab, tell):
        super().__init__(lab, tell)
        self._receiver = Receiver()

    def prepare(self, command):
        for message in self._receiver.bodies:
            (self.lab.folder / "inbox.txt").write_text(f"{message['title']}\n{message['message']}\n")
            self._receiver.close()
        return command.replace(":8000", f":{self._receiver.port}")


class LostGpu(Workstation):
    def __init__(self, lab, tell):
        super().__init__(lab, tell)
        lab.driver.set(self.gpus(), [Fault(GPU_IS_LOST, gpu=1)])
        eventually(lambda: not self.server.gpus()[1]["healthy"])


class Cluster(Scene):
    """A server after 40 minutes on the test's clock. One job leaks, and another has died of its leak."""

    def __init__(self, lab, tell):
        super().__init__(lab, tell)
        story = tell()
        serving = job(30112, 40960, user="serving", command="python serve.py")
        evaluation = job(30540, lambda at: 30720 if at % 50 < 2 else 12288, user="analyst", command="python eval.py")
        story.add("node1", card(81920, serving), card(81920, evaluation))
        leaking = job(52208, lambda at: 8192 + 4 * int(at))
        died = job(41977, lambda at: 6400 + 10 * int(at), end=1797)
        story.add("node2", *(card(24576, each, name="NVIDIA RTX A5000") for each in (leaking, died)))
        story.run(2400)
        assert story.call("POST", "claims", {"mem": "20G", "node": "node1", "user": "trainer"}).status == 201
        (lab.folder / "train.log").write_text(OOM_LOG)
        lab.env["GPUROOM_URL"] = story.settings.own_url


class AlertedCluster(Cluster):
    """Its alerts go to a webhook."""

    def __init__(self, lab, tell):
        super().__init__(lab, partial(tell, routes=(AlertRoute("webhook", Receiver().url, "lab-chat"),)))
        lab.env["GPUROOM_TOKEN"] = TOKENS["admin"]


class LargeWaiter(Scene):
    """A GPU with two jobs that have claims, and a request that needs one of them to end."""

    def __init__(self, lab, tell):
        super().__init__(lab, tell)
        story = tell()
        story.add("node1", card(81920))
        story.run(10)
        for user, mem, status in (("analyst", "30G", 201), ("serving", "20G", 201), ("trainer", "50G", 202)):
            request = {"mem": mem, "node": "node1", "user": user, "wait": True}
            assert story.call("POST", "claims", request).status == status
        lab.env["GPUROOM_URL"] = story.settings.own_url


class LeakLog(Scene):
    """An hour of `nvidia-smi` output, in which memory rises steadily."""

    def __init__(self, lab, tell):
        super().__init__(lab, tell)
        rows = [
            f"2026/03/02 09:{at // 60:02}:{at % 60:02}.000, 0, {6144 + 5 * at} MiB, 24576 MiB"
            for at in range(0, 3600, 5)
        ]
        header = "timestamp, index, memory.used [MiB], memory.total [MiB]"
        (lab.folder / "gpu.csv").write_text("\n".join([header, *rows, ""]))
