import copy
import time

import torch
from torch import nn


class Averager:
    members = {}

    def __init__(self, net):
        self.net = net

    def mark(self, step):
        self.members[step] = copy.deepcopy(self.net.state_dict())

    def blend(self):
        states = list(self.members.values())
        return {key: sum(state[key] for state in states) / len(states) for key in states[0]}


with torch.device("cuda"):
    unet = nn.Sequential(*(nn.Sequential(nn.Linear(8192, 8192), nn.SiLU()) for _ in range(13)))
optimizer = torch.optim.SGD(unet.parameters(), lr=1e-3)
averager = Averager(unet)
for step in range(1, 1001):
    noise = torch.randn(256, 8192, device="cuda")
    nn.functional.mse_loss(unet(noise), noise).backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    if step % 40 == 0:
        averager.mark(step)
        print("step", step, flush=True)
    time.sleep(0.05)
unet.load_state_dict(averager.blend())
