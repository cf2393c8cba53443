"""A real Slurm with two nodes on this machine, each with a stand-in driver and a real agent. This needs root.

Its daemons trust every caller, so the test first moves into a network namespace of its own.
"""

import contextlib
import ctypes
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from support.fakecuda import enable_cuda
from support.fakenvml import NVML_LIBRARY, Gpu, compile_library
from support.lab import GPUROOM
from support.programs import eventually, need, skip_outside_ci

# gpuroom's name for each node, and Slurm's. Agents go by the latter to skip the jobs of another test's Slurm.
NODES = {name: f"{name}x{os.getpid()}" for name in ("n1", "n2")}
GPUS = 3
SHIPPED = Path(__file__).parents[2] / "deploy/slurm"
_CLONE_NEWNET = 0x40000000
_CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
GresTypes=gpu
StateSaveLocation={folder}/saved
SlurmdSpoolDir={spool}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
TaskProlog={folder}/task-prolog
MailProg={folder}/gpuroom-mail
NodeName={n1} NodeHostname={host} NodeAddr=127.0.0.1 Port=7001 CPUs=8 Gres=gpu:{gpus}
NodeName={n2} NodeHostname={host} NodeAddr=127.0.0.1 Port=7002 CPUs=8 Gres=gpu:{gpus}
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@contextlib.contextmanager
def own_network():
    """For this thread, and for the threads and processes that it starts."""
    need("slurmctld"), need("slurmd"), need("sbatch"), need("ip")
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as original:
        if libc.unshare(_CLONE_NEWNET):
            skip_outside_ci("a network namespace needs root")
        try:
            # Slurm resolves no name on a machine that has only a loopback address.
            script = "link set lo up\nlink add v0 type veth peer name v1\naddr add 10.9.9.1/24 dev v0\nlink set v0 up\n"
            subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)
            yield
        finally:
            assert libc.setns(original.fileno(), _CLONE_NEWNET) == 0


class Slurm:
    def __init__(self, lab, *server_arguments, hook=True):
        self.lab, self.folder = lab, lab.folder / "slurm"
        (self.folder / "saved").mkdir(parents=True)
        self._spool = tempfile.TemporaryDirectory()  # It holds sockets, whose paths must be short.
        self.server = lab.server("serve", *server_arguments)
        lab.env["SLURM_CONF"] = str(self.folder / "slurm.conf")
        self.drivers = {node: self._driver(node) for node in NODES}
        self._configure(hook)
        lab.spawn("slurmctld", "-D")
        for node, driver in self.drivers.items():
            lab.spawn("slurmd", "-D", "-N", NODES[node])
            lab.agent(node, "--managed", driver=driver, env={"SLURMD_NODENAME": NODES[node]} | self._node_env(node))
        eventually(lambda: self.call("sinfo", "-h", "-o", "%T %D", check=False) == "idle 2", 60)
        self.server.gpus(len(NODES) * GPUS)

    def close(self):
        """A step whose `slurmd` is gone would try to reach it for many minutes."""
        self.call("scancel", "--user=root")
        eventually(lambda: not self.call("squeue", "-h"), 60)
        self._spool.cleanup()

    def call(self, *command, check=True):
        options = {"cwd": self.lab.folder, "env": self.lab.env, "capture_output": True, "text": True, "timeout": 90}
        return subprocess.run([*map(str, command)], check=check, **options).stdout.strip()

    def submit(self, script, *flags):
        """In the script, `train MIB SECONDS` holds memory on the first visible GPU and keeps it busy."""
        return self.call("sbatch", "--parsable", *flags, "--wrap", f"PATH={self.folder}/bin:$PATH\n{script}")

    def report(self, job, until=lambda report: report["exit_status"] is not None):
        """What `gpuroom job --json` prints, once that meets the condition."""

        def check():
            report = self.server.get(f"jobs/{job}")
            return until(report)

        eventually(check, 90)
        return json.loads(self.lab.run("job", job, "--json").stdout)

    def _driver(self, node):
        driver = self.lab.new_driver(node)
        enable_cuda(driver)
        driver.set([Gpu(81920) for _ in range(GPUS)])
        return driver

    def _node_env(self, node):
        own = {"GPUROOM_NODE": node, "GPUROOM_CLAIMS_DIR": str(self.folder / f"claims-{node}")}
        return self.drivers[node].env | own

    def _configure(self, hook):
        folder, host = self.folder, socket.gethostname().partition(".")[0]
        config = _CONFIG.format(host=host, folder=folder, spool=self._spool.name, gpus=GPUS, **NODES)
        config += f"Prolog={folder}/gpuroom-hook\nEpilog={folder}/gpuroom-hook\nPrologFlags=Alloc\n" * hook
        (folder / "slurm.conf").write_text(config)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/nvidia[0-{GPUS - 1}]\n")
        for index in range(GPUS):
            os.mknod(folder / f"nvidia{index}", 0o20600, os.makedev(195, index))
        nvml = Path(self.lab.driver.env["LD_LIBRARY_PATH"], NVML_LIBRARY)
        compile_library(folder / "libcuda.so.1", Path(__file__).with_name("cuda_driver.c"), nvml)
        train = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("train_on_cuda.py")), str(folder)])
        _script(folder / "bin/train", f'exec {train} "$@"')
        _script(folder / "bin/gpuroom", f'exec {GPUROOM} "$@"')
        _script(folder / "bin/mail", f'{{ echo "$*"; cat; }} > {folder}/$$.new && mv {folder}/$$.new {folder}/$$.mail')
        # Both nodes are one machine, so each task is told which stand-in driver is its node's.
        exports = {node: "; ".join(f"echo export {n}={v}" for n, v in self._node_env(node).items()) for node in NODES}
        _script(folder / "task-prolog", f"case $SLURMD_NODENAME in n1*) {exports['n1']};; n2*) {exports['n2']};; esac")
        # Slurm gives these programs no variables, so the places of this test are set here.
        places = " ".join(f"{name}={self.lab.env[name]}" for name in ("GPUROOM_SLURM_DIR", "GPUROOM_URL", "SLURM_CONF"))
        for name in ("gpuroom-hook", "gpuroom-mail"):
            _script(folder / name, f'{places} HOME={self.lab.folder} PATH={folder}/bin exec {SHIPPED / name} "$@"')


def _script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
