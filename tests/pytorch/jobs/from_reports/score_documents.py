import functools
import random
import time

import torch
from torch import nn

HEADS, WIDTH = 8, 512


@functools.cache
def position_bias(length):
    steps = torch.arange(length, device="cuda", dtype=torch.float32)
    slopes = torch.linspace(0.01, 0.5, HEADS, device="cuda")
    return slopes[:, None, None] * (steps[None, :] - steps[:, None])


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(x).view(len(x), 3, HEADS, -1).permute(1, 2, 0, 3)
        weights = (q @ k.transpose(1, 2) + position_bias(len(x))).softmax(-1)
        return (weights @ v).transpose(0, 1).flatten(1)


model = nn.Sequential(Attention(), Attention()).cuda().eval()
lengths = random.Random(0)
scores = []
with torch.inference_mode():
    for _ in range(20000):
        document = torch.randn(lengths.randint(1200, 2600), WIDTH, device="cuda")
        scores.append(model(document).mean().item())
        time.sleep(0.05)
print(max(scores))
