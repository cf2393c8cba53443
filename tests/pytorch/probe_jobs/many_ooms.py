"""Catch 500 OOMs that are each slow to search, then die of another in the backward pass of a worker thread."""

import sys
import threading

import torch

records = []
sys.modules["gpuroom_probe.records"].listeners.append(records.append)
small = [torch.empty(1, device="cuda") for _ in range(20_000)]
for _ in range(500):
    try:
        torch.empty(10**12, device="cuda")
    except torch.cuda.OutOfMemoryError:
        continue
print("searches:", sum(record.get("holders") is not None for record in records))


def train():
    weights = torch.empty(5 * 2**28, device="cuda", requires_grad=True)
    (weights.sum() + weights.norm()).backward()  # fails


worker = threading.Thread(target=train)
worker.start()
worker.join()
print("phase:", [record["phase"] for record in records if record["type"] == "oom"][-1])
sys.exit(3)
