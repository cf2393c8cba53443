import time

import torch
from torch import nn

model = nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 10)).cuda()
batch = 2**21
while True:
    try:
        model(torch.randn(batch, 1024, device="cuda")).mean().backward()
        break
    except torch.cuda.OutOfMemoryError:
        batch //= 2
for _step in range(80):
    model(torch.randn(batch, 1024, device="cuda")).mean().backward()
    time.sleep(0.1)
torch.save(model.state_dict(), "no/such/folder/model.pt")
