import os
import time

import torch
from torch import nn

rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(rank)

model = nn.Sequential(*(nn.Linear(8192, 8192, device=device) for _ in range(11)))
optimizer = torch.optim.AdamW(model.parameters())
shard = range(rank, 240, world)
time.sleep(1 + 4 * rank)
for position in shard:
    loss = model(torch.randn(1024, 8192, device=device)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if position < world:
        print(f"rank {rank} of {world} is training", flush=True)
    time.sleep(0.1)
