"""A training job that a test steers. It runs in .torch-venv, so it cannot import gpuroom or the tests' support code.

Each line of input is a number of training steps. The job keeps every step's output, as a job with a leak does.
It prints its memory as a line of JSON at the start and after each line of input, and ends when the input ends.
"""

import json
import os
import sys

import torch

# A batch of float32 values takes 256 MiB, and so does the output of a step.
BATCH_ROWS, WIDTH = 16384, 4096


def print_memory():
    figures = {
        "pid": os.getpid(),
        "uuid": f"GPU-{torch.cuda.get_device_properties().uuid}",
        "reserved_bytes": torch.cuda.memory_reserved(),
        "allocated_bytes": torch.cuda.memory_allocated(),
    }
    print(json.dumps(figures), flush=True)


def main():
    with torch.device("cuda"):
        model = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU(), torch.nn.Linear(WIDTH, WIDTH))
        batch = torch.randn(BATCH_ROWS, WIDTH)
    optimizer, kept_outputs = torch.optim.AdamW(model.parameters()), []
    print_memory()
    for line in sys.stdin:
        for _ in range(int(line)):
            optimizer.zero_grad()
            output = model(batch)
            torch.nn.functional.mse_loss(output, batch).backward()
            optimizer.step()
            kept_outputs.append(output.detach())
        print_memory()


if __name__ == "__main__":
    main()
