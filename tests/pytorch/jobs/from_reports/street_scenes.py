import time

import torch
from torch import nn

torch.backends.cudnn.enabled = False


def stage(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1), nn.GELU())


def train(net, optimizer):
    net.train()
    for _ in range(110):
        crops = torch.rand(4, 3, 384, 384, device="cuda")
        optimizer.zero_grad()
        net(crops).square().mean().backward()
        optimizer.step()
        time.sleep(0.07)


def validate(net):
    net.eval()
    correct = 0
    for _ in range(60):
        photos = torch.rand(2, 3, 1024, 2048, device="cuda")
        correct += net(photos).argmax(1).eq(0).sum().item()
    return correct


net = nn.Sequential(stage(3, 64), *(stage(64, 64) for _ in range(15)), nn.Conv2d(64, 19, 1)).cuda()
optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9)
for epoch in range(50):
    train(net, optimizer)
    print(f"epoch {epoch}: {validate(net)} pixels right", flush=True)
