import logging
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")


class Recogniser(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Linear(80, 1024)
        self.letters = nn.Linear(1024, 32)

    def forward(self, mel):
        heads = self.front(mel).view(-1, 16, 64).transpose(0, 1)
        affinity = torch.einsum("hqd,hkd->hqk", heads, heads)
        context = affinity.softmax(-1) @ heads
        return self.letters(context.transpose(0, 1).flatten(1))


model = Recogniser().cuda().eval()


@torch.no_grad()
def handle(seconds):
    time.sleep(0.12)
    return model(torch.randn(seconds * 100, 80, device="cuda")).mean().item()


rng = random.Random(3)
durations = [rng.randint(8, 40) for _ in range(190)]
durations[150] = 288
failed = []
with ThreadPoolExecutor(2) as pool:
    for number, future in enumerate([pool.submit(handle, seconds) for seconds in durations]):
        if future.exception():
            failed.append(number)
            logging.warning("recording %d was not transcribed", number)
if failed:
    logging.error("%d of %d recordings are missing from the output", len(failed), len(durations))
    sys.exit(3)
