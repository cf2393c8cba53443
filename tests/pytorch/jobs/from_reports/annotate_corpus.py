import time

import torch
import torch.multiprocessing as mp
from torch import nn


def load_pipeline():
    layers = nn.Sequential()
    for _ in range(36):
        layers.append(nn.Linear(8192, 8192, device="cuda"))
        time.sleep(0.04)
    return layers.eval()


def worker(shard):
    time.sleep(2.5 * shard)
    pipeline = load_pipeline()
    print(f"shard {shard} ready", flush=True)
    with torch.no_grad():
        for _ in range(200):
            pipeline(torch.randn(256, 8192, device="cuda")).sum().item()
            time.sleep(0.1)


if __name__ == "__main__":
    mp.spawn(worker, nprocs=3)
