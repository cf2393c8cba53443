"""End while a daemon thread has an OOM inspected."""

import sys
import threading

import torch

inspecting = threading.Event()
sys.modules["gpuroom_probe.records"].listeners.append(lambda record: inspecting.set())
small = [torch.empty(1, device="cuda") for _ in range(20_000)]


def run_out():
    try:
        torch.empty(10**12, device="cuda")
    except torch.cuda.OutOfMemoryError:
        threading.Event().wait()


inspecting.clear()
threading.Thread(target=run_out, daemon=True).start()
inspecting.wait()
