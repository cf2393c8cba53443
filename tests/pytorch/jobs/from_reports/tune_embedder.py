import time

import torch
from accelerate import Accelerator
from accelerate.utils import find_executable_batch_size
from torch import nn

accelerator = Accelerator()


@find_executable_batch_size(starting_batch_size=16)
def finetune(batch_size):
    accelerator.free_memory()
    print("batch size", batch_size, flush=True)
    with accelerator.device:
        embedder = nn.Sequential(nn.Embedding(250_000, 6144), nn.Linear(6144, 6144), nn.Tanh())
    embedder, adam = accelerator.prepare(embedder, torch.optim.AdamW(embedder.parameters()))
    for _ in range(200):
        pairs = embedder(torch.randint(250_000, (2, batch_size, 64), device=accelerator.device)).mean(2)
        time.sleep(0.1)
        accelerator.backward((pairs[0] - pairs[1]).square().mean())
        adam.step()
        adam.zero_grad()


finetune()
