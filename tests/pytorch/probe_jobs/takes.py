"""Each line of input is the number of GiB to hold from then on. An empty line ends the job."""

import os

import torch

print("attempt", os.environ.get("GPUROOM_ATTEMPT"), flush=True)
tensors = []
while line := input():
    while len(tensors) < int(line):
        tensors.append(torch.empty(2**30, dtype=torch.uint8, device="cuda"))
    print("holds", len(tensors), flush=True)
