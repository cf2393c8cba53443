"""gpuroom beside real PyTorch jobs, whose caching allocator takes its memory from the stand-in GPUs."""

import json
import subprocess
from pathlib import Path

import pytest

from gpuroom_core.units import GIB, MIB
from support.fakecuda import CONTEXT_BYTES
from support.fakenvml import Gpu
from support.lab import TOKENS
from support.programs import eventually
from support.prometheus import Prometheus

# One worker runs these in turn, because importing PyTorch takes several seconds of a core.
pytestmark = pytest.mark.xdist_group("pytorch")

TRAIN = Path(__file__).with_name("train.py")
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


class TrainingJob:
    """A running train.py. Its figures are PyTorch's own, so they do not depend on gpuroom or NVML."""

    def __init__(self, process):
        self.process = process
        self._read_memory()

    def train(self, steps):
        print(steps, file=self.process.stdin, flush=True)
        self._read_memory()

    def _read_memory(self):
        line = self.process.stdout.readline()
        assert line, self.process.log.read_text()
        memory = json.loads(line)
        self.pid, self.uuid, self.allocated_bytes = memory["pid"], memory["uuid"], memory["allocated_bytes"]
        self.size_bytes = memory["reserved_bytes"] + CONTEXT_BYTES


def process_sizes(server):
    """For each GPU, the bytes that gpuroom shows for each PID."""
    return [{process["pid"]: process["used_bytes"] for process in gpu["processes"]} for gpu in server.gpus()]


def test_a_job_that_fills_gpu0_is_shown_avoided_alerted_and_recorded(lab, torch_python, webhook):
    # GPU 1 is partly used, so `pick` prefers GPU 0 until the job fills it.
    lab.driver.set([Gpu(24576, reserved_mib=400), Gpu(24576, unlisted_mib=2048, reserved_mib=400)])
    server = lab.server("up", "--webhook", webhook.url)
    (token := lab.folder / "token").write_text(TOKENS["user"])
    places = {"server:9478": f"127.0.0.1:{server.port}", "/run/secrets/gpuroom_user_token": token}
    prometheus = Prometheus.on(lab, "prometheus.yml", places)
    gpu0 = server.gpus(2)[0]
    assert lab.run("pick", "--mem", "4G", "--no-claim").stdout == "0\n"

    job = TrainingJob(lab.spawn(*torch_python, TRAIN, **PIPES))
    while job.size_bytes < 0.98 * (gpu0["total_bytes"] - gpu0["reserved_bytes"]):
        job.train(steps=1)

    # The true size includes the allocator's cache, which holds no tensors but is of no use to other jobs.
    assert job.size_bytes - CONTEXT_BYTES - job.allocated_bytes > 256 * MIB
    eventually(lambda: process_sizes(server) == [{job.pid: job.size_bytes}, {}])
    # A list is read just after a memory sample, so it can be one sample ahead.
    eventually(lambda: [gpu["used_bytes"] for gpu in server.gpus()] == [job.size_bytes, 2 * GIB])
    status = lab.run("status").stdout
    assert str(job.pid) in status
    assert f"{job.size_bytes / GIB:.1f} GiB" in status

    picked = lab.run("pick", "--mem", "4G")
    assert picked.stdout == "1\n"
    assert "GPU 0: only" in picked.stderr

    alert = eventually(lambda: webhook.alerts("near_oom"))[0]
    assert (alert["status"], alert["labels"]["gpu"]) == ("firing", "0")
    assert f"PID {job.pid}" in alert["annotations"]["summary"]

    def history_peak_bytes(gpu):
        return max((point["max_bytes"] for point in server.get(f"history?gpu={gpu}")["points"]), default=None)

    eventually(lambda: [history_peak_bytes(0), history_peak_bytes(1)] == [job.size_bytes, 2 * GIB])

    used_bytes = {"0": job.size_bytes, "1": 2 * GIB}
    eventually(lambda: prometheus.values("gpuroom_gpu_memory_used_bytes", "gpu") == used_bytes, 60)
    eventually(lambda: prometheus.values("gpuroom_process_memory_bytes", "pid") == {str(job.pid): job.size_bytes})
    eventually(lambda: prometheus.values('gpuroom_alert{kind="near_oom"}', "gpu") == {"0": 1})

    job.process.stdin.close()
    assert job.process.wait(60) == 0
    eventually(lambda: process_sizes(server) == [{}, {}])
    assert history_peak_bytes(0) == job.size_bytes


def test_a_job_under_run_gets_the_chosen_gpu_and_its_oom_is_explained(lab, torch_python):
    # PyTorch would take GPU 0 by itself, so only `run` can bring the job to GPU 1.
    lab.driver.set([Gpu(24576, unlisted_mib=20000, reserved_mib=400), Gpu(24576, reserved_mib=400)])
    server = lab.server("up")
    server.gpus(2)
    job = TrainingJob(lab.start("run", "--mem", "8G", "--", *torch_python, TRAIN, **PIPES))
    job.train(steps=1)

    assert job.uuid == lab.driver.uuid(1)
    eventually(lambda: process_sizes(server) == [{}, {job.pid: job.size_bytes}])
    (claim,) = server.gpus()[1]["claims"]
    assert claim["used_bytes"] == job.size_bytes

    # A refused allocation leaves no trace in NVML, so the job pauses until gpuroom has seen the GPU nearly full.
    while job.size_bytes < 23 * GIB:
        job.train(steps=1)
    eventually(lambda: "near_oom" in job.process.log.read_text())
    job.process.communicate("100\n", timeout=60)

    output = job.process.log.read_text()
    assert job.process.returncode == 1
    assert "torch.OutOfMemoryError: CUDA out of memory" in output
    assert "Verdict: leak (high confidence).\n  kept_outputs (train.py:39) holds" in output
    why = json.loads(lab.run("why", "--log", job.process.log, "--json").stdout)
    assert (why["verdict"], why["confidence"], why["exit_status"]) == ("leak", "high", 1)
    assert "The probe saw this from PyTorch: torch.OutOfMemoryError" in why["evidence"][0]
    assert why["ending"]["process"]["identity"]["pid"] == job.pid
