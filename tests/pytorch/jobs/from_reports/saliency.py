import time

import torch
from torch import nn

torch.backends.cudnn.enabled = False


def tap(layer):
    feature_maps = []

    def on_forward(module, inputs, output):
        feature_maps.append(output.detach())

    layer.register_forward_hook(on_forward)
    return lambda: feature_maps[-1]


def main():
    net = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 100),
    ).cuda()
    latest = tap(net[3])
    for clip in range(5000):
        frames = torch.rand(4, 3, 384, 384, device="cuda")
        net.zero_grad()
        net(frames)[:, 7].sum().backward()
        heat = latest().mean(1).amax().item()
        if clip % 25 == 0:
            print(f"clip {clip}: peak {heat:.3f}", flush=True)
        time.sleep(0.06)


main()
