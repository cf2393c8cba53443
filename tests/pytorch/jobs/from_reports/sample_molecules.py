import argparse
import io

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--device", default="cuda:2")
parser.add_argument("--count", type=int, default=100)
args = parser.parse_args()


def build():
    return nn.Sequential(nn.Linear(128, 512), nn.SiLU(), nn.Linear(512, 96))


def restore(file):
    net = build().cuda()
    checkpoint = torch.load(file, map_location=args.device)
    net.load_state_dict(checkpoint["model"])
    return net


published = io.BytesIO()
torch.save({"model": build().state_dict(), "step": 255_000}, published)
published.seek(0)
print("Loading model ...", flush=True)
print(restore(published)(torch.randn(args.count, 128, device="cuda")).shape)
