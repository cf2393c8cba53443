import time
from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class Fold:
    number: int
    score: float
    estimator: nn.Module


def fit(number):
    net = nn.Sequential(*(nn.Linear(8192, 8192, device="cuda") for _ in range(6)))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9)
    for _ in range(30):
        optimizer.zero_grad()
        loss = net(torch.randn(512, 8192, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        time.sleep(0.06)
    return Fold(number, loss.item(), net)


def cross_validate(folds):
    results = []
    for number in range(folds):
        results.append(fit(number))
        torch.cuda.empty_cache()
        print(f"fold {number}: {results[-1].score:.4f}", flush=True)
    return sum(fold.score for fold in results) / folds


print("mean score", cross_validate(10))
