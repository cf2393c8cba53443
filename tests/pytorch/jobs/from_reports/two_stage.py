import time

import torch
from torch import nn


def block(width):
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


with torch.device("cuda"):
    backbone = nn.Sequential(*(block(1024) for _ in range(24)))
    head = nn.Linear(1024, 80)
optimizer = torch.optim.AdamW([*backbone.parameters(), *head.parameters()])

for epoch in range(10):
    backbone.requires_grad_(epoch >= 3)
    for _ in range(40):
        patches = torch.randn(32, 1024, 1024, device="cuda")
        features = backbone(patches)
        loss = head(features.mean(1)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        time.sleep(0.08)
    print(f"epoch {epoch}: loss {loss.item():.4f}", flush=True)
