import time

import torch
from torch import nn

model = nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 10)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
val_losses = []
for _step in range(2000):
    model(torch.randn(4096, 1024, device="cuda")).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    val_loss = model(torch.randn(8192, 1024, device="cuda")).square().mean()
    val_losses.append(val_loss)
    time.sleep(0.1)
