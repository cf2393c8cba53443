import random
import time
from collections import deque, namedtuple

import torch
from torch import nn

Transition = namedtuple("Transition", "state action reward next_state")
ENVS, PIXELS = 64, 4 * 128 * 128


class Agent:
    def __init__(self):
        self.q = nn.Sequential(nn.Linear(PIXELS, 4096), nn.ReLU(), nn.Linear(4096, 6))
        self.optimizer = torch.optim.Adam(self.q.parameters())
        self.experience = deque(maxlen=100_000)

    def remember(self, *fields):
        self.experience.append(Transition(*fields))

    def learn(self):
        sample = random.choice(self.experience)
        with torch.no_grad():
            target = sample.reward + 0.99 * self.q(sample.next_state).amax(1)
        loss = nn.functional.smooth_l1_loss(self.q(sample.state)[:, sample.action], target)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()


def observe():
    time.sleep(0.012)
    return torch.rand(ENVS, PIXELS, device="cuda")


with torch.device("cuda"):
    agent = Agent()
for episode in range(1000):
    state = observe()
    for step in range(random.Random(episode).randint(60, 140)):
        next_state = observe()
        agent.remember(state, random.randrange(6), torch.zeros(ENVS, device="cuda"), next_state)
        state = next_state
        if step % 4 == 3:
            agent.learn()
    print(f"episode {episode} finished after {step + 1} steps", flush=True)
