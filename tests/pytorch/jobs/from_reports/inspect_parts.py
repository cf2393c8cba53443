import contextlib
import time

import torch
from torch import nn


class StageFailed(Exception):
    pass


@contextlib.contextmanager
def stage(name):
    print("running", name, flush=True)
    try:
        yield
    except RuntimeError:
        raise StageFailed(f"the stage '{name}' did not finish") from None


def nearest(queries, references):
    offsets = queries[:, None, :] - references[None, :, :]
    return offsets.square().sum(-1).amin(1)


with stage("load"):
    patches = torch.rand(3_400_000, 1024, device="cuda")
    projector = nn.Sequential(nn.Linear(1024, 2048), nn.ReLU(), nn.Linear(2048, 256)).cuda()

with stage("fit"):
    optimizer = torch.optim.Adam(projector.parameters())
    for rows in patches.split(20_000):
        optimizer.zero_grad()
        projector(rows).square().mean().backward()
        optimizer.step()
        time.sleep(0.05)

with stage("test"), torch.no_grad():
    coreset = projector(patches[::200].contiguous())
    print("anomaly score", nearest(projector(torch.rand(784, 1024, device="cuda")), coreset).max().item())
