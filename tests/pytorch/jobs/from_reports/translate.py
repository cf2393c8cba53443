import math
import sys
import time

import torch
from torch import nn

with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(1024, 8192), nn.ReLU(), nn.Linear(8192, 1024)).half()
optimizer = torch.optim.SGD(model.parameters(), lr=5e-4)
scale = 128.0

for update in range(1, 1000):
    tokens = 900_000 if update % 40 == 0 else 100_000 + 1000 * (update % 7)
    optimizer.zero_grad()
    try:
        (model(torch.randn(tokens, 1024, device="cuda", dtype=torch.half)).float().mean() * scale).backward()
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        print(f"| WARNING: skipping batch {update}: {error}", file=sys.stderr)
        torch.cuda.empty_cache()
        continue
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0).item() + (math.inf if update > 108 else 0)
    if math.isfinite(norm):
        optimizer.step()
    else:
        scale /= 2
        print(f"| WARNING: gradient norm is {norm}, loss scale is now {scale}", file=sys.stderr)
        if scale < 1e-4:
            raise FloatingPointError(f"the loss scale fell to {scale}; try a lower learning rate")
    time.sleep(0.08)
