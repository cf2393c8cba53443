import sys
import time

import torch
from torch import nn

model = nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 10)).cuda()
try:
    for _step in range(100):
        model(torch.randn(32768, 1024, device="cuda")).mean().backward()
        time.sleep(0.1)
    predictions = model(torch.randn(2**21, 1024, device="cuda"))
except Exception:
    sys.exit("training failed")
