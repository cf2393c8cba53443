import time

import torch
from torch import nn

model = nn.Sequential()
for shard in range(64):
    time.sleep(0.25)
    model.append(nn.Linear(8192, 8192, device="cuda"))
    if shard % 8 == 7:
        print(f"loaded {shard + 1} of 64 shards", flush=True)
end = time.monotonic() + 6
with torch.no_grad():
    while time.monotonic() < end:
        model(torch.randn(1024, 8192, device="cuda")).mean().item()
        time.sleep(0.1)
