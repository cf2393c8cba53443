import torch
from torch import nn

model = nn.Sequential(*(nn.Linear(8192, 8192, device="cuda") for _ in range(28)))
optimizer = torch.optim.AdamW(model.parameters())
for _step in range(100):
    model(torch.randn(16, 8192, device="cuda")).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
