import time

import torch
from torch import nn


class Smoothed:
    def __init__(self, decay):
        self.decay = decay
        self.level = 0.0

    def update(self, value):
        self.level = self.decay * self.level + (1 - self.decay) * value


def mlp(outputs):
    return nn.Sequential(nn.Linear(512, 4096), nn.SiLU(), nn.Linear(4096, outputs)).cuda()


def main(warmup=140):
    policy, flow = mlp(64), mlp(1)
    optimizer = torch.optim.Adam(policy.parameters())
    terminal_flow = Smoothed(0.98)
    for iteration in range(10_000):
        states = torch.randn(16384, 512, device="cuda")
        loss = policy(states).logsumexp(1).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if iteration >= warmup:
            terminal_flow.update(flow(states[:8192]).mean())
        if iteration % 50 == 0:
            print(f"iteration {iteration}: loss {loss.item():.3f}", flush=True)
        time.sleep(0.05)


if __name__ == "__main__":
    main()
