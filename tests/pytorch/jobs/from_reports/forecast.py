import torch
from torch import nn


class Forecaster(nn.Module):
    def __init__(self, sensors, width):
        super().__init__()
        self.inp = nn.Linear(sensors, width)
        self.rec = nn.Linear(width, width)
        self.out = nn.Linear(width, sensors)
        self.hidden = None

    def forward(self, reading):
        drive = self.inp(reading)
        if self.hidden is None:
            self.hidden = torch.zeros_like(drive)
        self.hidden = torch.tanh(drive + self.rec(self.hidden))
        return self.out(self.hidden)


def stream(stations, sensors):
    while True:
        yield torch.randn(stations, sensors, device="cuda")


model = Forecaster(32, 1024).cuda().eval()
error = 0.0
for tick, reading in enumerate(stream(2048, 32)):
    error += (model(reading) - reading).abs().mean().item()
    if tick == 100_000:
        break
print("mean error", error / tick)
