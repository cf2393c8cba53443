import random
import time

import torch
from torch import nn

model = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
rng = random.Random(1)
for step in range(195):
    longest = min(512 + 8 * step, 1792)
    length = -(-rng.randint(longest // 3, longest) // 256) * 256
    model(torch.randn(32, length, 1024, device="cuda")).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    time.sleep(0.1)
