import time

import torch
from torch import nn

model = nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 4096)).cuda()
optimizer = torch.optim.AdamW(model.parameters())


@torch.no_grad()
def validate():
    predictions = []
    for _ in range(110):
        predictions.append(model(torch.randn(4096, 1024, device="cuda")))
        time.sleep(0.07)
    return torch.cat(predictions).mean().item()


for epoch in range(2):
    for _ in range(30):
        model(torch.randn(8192, 1024, device="cuda")).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        time.sleep(0.1)
    print(f"epoch {epoch}: {validate():.4f}", flush=True)
