import tempfile
from pathlib import Path

import torch
from torch import nn

EXPERTS, WIDTH = 208, 4096


def fetch(folder):
    path = Path(folder) / "expert.pt"
    torch.save(torch.zeros(WIDTH, WIDTH), path)
    return {f"{number}.weight": path for number in range(EXPERTS)}


def read_weights(index, device):
    weights = {}
    for name, path in index.items():
        weights[name] = torch.load(path, map_location=device, mmap=True)
    return weights


def main():
    ranker = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False, device="cuda") for _ in range(EXPERTS))
    with tempfile.TemporaryDirectory() as folder:
        ranker.load_state_dict(read_weights(fetch(folder), "cuda"))
    print("ready", ranker[0](torch.ones(1, WIDTH, device="cuda")).shape)


main()
