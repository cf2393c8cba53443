import json
import time

import torch
from torch import nn

settings = json.loads('{"share": 0.3, "layers": 10, "width": 1024, "clips": 24, "frames": 1500}')
torch.cuda.set_per_process_memory_fraction(settings["share"])
width = settings["width"]

blocks = nn.Sequential()
for _ in range(settings["layers"]):
    blocks.extend([nn.Linear(width, 4 * width, device="cuda"), nn.GELU(), nn.Linear(4 * width, width, device="cuda")])
optimizer = torch.optim.AdamW(blocks.parameters())
print("indexing the recordings", flush=True)
time.sleep(5)

for _ in range(40):
    spectra = torch.randn(settings["clips"], settings["frames"], width, device="cuda")
    loss = blocks(spectra).abs().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
