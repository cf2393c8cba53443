import random
import time
from collections import deque

import torch
from torch import nn

critic = nn.Sequential(nn.Linear(16384, 512), nn.ReLU(), nn.Linear(512, 1)).cuda()
optimizer = torch.optim.Adam(critic.parameters())
replay = deque(maxlen=450)
end = time.monotonic() + 22
while time.monotonic() < end:
    replay.append((torch.rand(512, 16384, device="cuda"), torch.rand(512, 1, device="cuda")))
    state, reward = random.choice(replay)
    nn.functional.mse_loss(critic(state), reward).backward()
    optimizer.step()
    optimizer.zero_grad()
    time.sleep(0.03)
print(len(replay), "transitions")
