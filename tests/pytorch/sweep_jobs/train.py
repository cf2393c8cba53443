"""One run of a sweep. Three of its values make it fail, each in its own way."""

import argparse
import os
import time

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
parser.add_argument("--width", type=int, default=1024)
parser.add_argument("--keep", type=int, default=1, help="How many validation losses to keep.")
parser.add_argument("--workers-ram", type=int, default=0, help="Not 0: the kernel kills it, as when RAM runs out.")
arguments = parser.parse_args()

dataset = torch.empty(5 * 2**30, dtype=torch.uint8, device="cuda")
model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 10)).cuda()
batch, losses = torch.empty(8192, arguments.width, device="cuda"), []
for _ in range(max(20, arguments.keep)):
    loss = model(batch).square().mean()
    losses.append(loss)
    del losses[: -arguments.keep]
    time.sleep(0.1)
if arguments.workers_ram:
    os.kill(os.getpid(), 9)
