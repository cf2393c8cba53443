import time

import torch
from torch import nn

with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(2048, 8192), nn.ReLU(), nn.Linear(8192, 8192), nn.ReLU(), nn.Linear(8192, 4))
optimizer = torch.optim.Adam(model.parameters())
history = []


def run_epoch(regions):
    for _ in range(50):
        loss = model(torch.randn(regions, 2048, device="cuda")).abs().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append(loss.detach())
        time.sleep(0.07)


for stage, regions in enumerate([8192, 16384, 16384, 32768, 32768]):
    print(f"stage {stage}: {regions} regions a batch", flush=True)
    run_epoch(regions)
print("final loss", history[-1].item())
