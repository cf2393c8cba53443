import time

import torch
from torch import nn

BATCH, WIDTH, PAGE = 64, 2048, 16
layers = nn.ModuleList(nn.Linear(WIDTH, 3 * WIDTH, device="cuda") for _ in range(8))


@torch.inference_mode()
def generate(pages):
    kv_cache = [[] for _ in layers]
    x = torch.randn(BATCH, PAGE, WIDTH, device="cuda")
    for _ in range(pages):
        for layer, past in zip(layers, kv_cache, strict=True):
            q, k, v = layer(x).chunk(3, -1)
            past.append((k.contiguous(), v.contiguous()))
            keys, values = (torch.cat(part, 1) for part in zip(*past[-8:], strict=True))
            x = (q @ keys.transpose(1, 2)).softmax(-1) @ values
        time.sleep(0.08)
    return x.mean().item()


for prompt, pages in enumerate([95, 40, 115]):
    print(f"prompt {prompt}: {generate(pages):.3f}", flush=True)
