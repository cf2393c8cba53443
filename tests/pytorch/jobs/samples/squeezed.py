import time

import torch
from torch import nn

model = nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 10)).cuda()
for epoch in range(3):
    for _step in range(50):
        model(torch.randn(65536, 1024, device="cuda")).square().mean().backward()
        time.sleep(0.1)
    torch.cuda.empty_cache()
    print("epoch", epoch, "done", flush=True)
    time.sleep(3)
